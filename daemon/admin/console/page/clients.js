const mostClients = 200;

let clients = [];

// An MQTT id names one client. Other clients share their library's default, or gave none, so their host and account count too.
const identity = c => JSON.stringify([c.namespace, c.id, !c.id && c.certificate,
  (!c.id || /^(Kafka|AMQP|HTTP)/.test(c.protocol)) && [c.protocol, c.account, c.address.replace(/:\d+$/, '')]]);

function certificateOf(c) {
  if (!c.certificate_expires) return '';
  const end = new Date(c.certificate_expires), day = end.toLocaleDateString('sv');
  return [c.certificate, c.certificate_due
    ? h('small', {class: 'toned bad'}, `${end < new Date() ? 'expired' : 'expires soon,'} ${day}`)
    : h('small', {}, `until ${day}`)];
}

// merge gives each client one row, which has how its last connection ended even if it is back.
function merge(connections) {
  const rows = new Map();
  for (const c of connections) {
    const key = identity(c), row = rows.get(key) ?? {...c, online: !c.disconnected};
    if (rows.has(key) && !c.disconnected) {
      for (const field of ['received', 'sent', 'refused', 'dropped']) row[field] += c[field];
    }
    rows.set(key, c.disconnected ? {...row, disconnected: c.disconnected, reason: c.reason, connection_refused: c.connection_refused} : row);
  }
  return [...rows.values()];
}

function drawClients() {
  const found = clients.filter(c => includes($('client-search').value, c.id, c.account, c.namespace, c.address, c.protocol, c.certificate, c.reason));
  const online = sum(clients, c => +c.online);
  say('client-note', `${count(online)} connected, ${count(clients.length - online)} recently gone.` +
    (found.length > mostClients ? ` These are the first ${mostClients} of ${count(found.length)}; search for the rest.` : ''));
  fill($('client-list'), table([
    ['Client', c => [
      h('span', {class: `code dot ${c.online ? 'good' : 'idle'}`}, c.id || '(no id)'),
      h('small', {}, named({name: c.account || 'anonymous', namespace: c.namespace})),
    ]],
    ['From', c => [c.address, h('small', {}, c.protocol)], 'unbroken'],
    ['Certificate', certificateOf],
    ['Connected', c => c.online ? moment(c.connected) : h('small', {}, 'no'), 'unbroken'],
    ['Published', c => [count(c.received), c.refused > 0 && h('small', {class: 'toned bad'}, `${count(c.refused)} refused`)], 'number'],
    ['Delivered', c => [count(c.sent), c.dropped > 0 && h('small', {class: 'toned bad'}, `${count(c.dropped)} dropped`)], 'number'],
    ['Last disconnect', c => c.disconnected && [c.reason, h('small', {}, (c.connection_refused ? 'refused ' : '') + moment(c.disconnected))]],
  ], found.slice(0, mostClients), clients.length ? 'No client matches.' : 'No client has connected yet.'));
}

$('client-search').oninput = drawClients;

views.clients = {
  async draw() {
    clients = merge(await get('clients'));
    drawClients();
  },
};
