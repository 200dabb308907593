// The first screen. Each answer is [tone, headline, detail].

let samples = [], sampledAt = -Infinity;

const spaced = word => word.replaceAll('_', ' ');

// unacknowledged words the losses that pass a test and await an operator, the largest first.
function unacknowledged(test) {
  const open = status.losses.filter(l => l.unacknowledged && test(l)).sort((a, b) => b.unacknowledged - a.unacknowledged);
  const words = open.slice(0, 2).map(l => `${plural(l.unacknowledged, 'message')} ${spaced(l.outcome)} at ${l.where} (${spaced(l.cause)})`);
  return open.length ? words.join(', ') + (open.length > 2 ? ', and more.' : '.') : '';
}

// A Stream counts what a reader missed at "stream NAME, for READER".
const missedByLink = l => /, for (?!route:|groups$)/.test(l.where);

function gettingOut() {
  const forwards = forwardsOf(status), backlog = sum(forwards, f => f.backlog), waiting = `${plural(backlog, 'record')} waiting`;
  const stuck = forwards.filter(f => toneOf(f) !== 'good'), {messages_per_second: load, catch_up_seconds: catchUp} = status.outlook;
  const sending = perSecond(s => sum(forwardsOf(s), f => f.sent));
  if (!forwards.length) return ['idle', 'No uplink', 'No Stream is forwarded, so everything stays on this gateway.'];
  if (stuck.length) {
    const down = link => link.state_seconds ? `has been down for ${span(link.state_seconds)}` : 'is down';
    const causes = new Set(stuck.map(f => f.link.state === 'up' ? `“${f.stream}” is ${f.stalled ? 'stalled' : 'paused'}` : `“${f.link.name}” ${down(f.link)}`));
    const detail = `${[...causes].join(', ')}, with ${waiting} here.`;
    return stuck.length === forwards.length ? ['bad', stuck.every(f => f.stalled) ? 'Stalled' : 'No', detail] : ['warn', 'Partly', detail];
  }
  if (unacknowledged(missedByLink)) return ['bad', 'Not all', unacknowledged(missedByLink)];
  // A link that keeps up still has a few seconds' worth on the way.
  if (backlog > Math.max(100, 5 * load)) {
    if (samples.length > 2 && backlog > samples.at(-1).backlog && samples.slice(-3).every((s, i, last) => s.sent > 0 && (!i || s.backlog > last[i - 1].backlog))) {
      return ['warn', 'Falling behind', `${waiting}. The link is slower than the load.`];
    }
    return ['warn', 'Catching up', waiting + (catchUp ? `, about ${span(catchUp).toLowerCase()} to go.` : '.')];
  }
  const aside = sum(forwards, f => f.set_aside);
  if (aside) return ['warn', 'Mostly', `The far end refused ${plural(aside, 'record')}. The rest is getting out.`];
  return ['good', 'Yes', sending ? `${rate(sending)} a second, with ${backlog ? waiting : 'nothing waiting'}.` : backlog ? `${waiting}.` : 'All that is forwarded has been sent.'];
}

function lastingOffline() {
  const {buffer_seconds: left, messages_per_second: load, bytes_per_second: bytes} = status.outlook;
  if (!forwardsOf(status).length) return ['idle', 'No limit', 'Nothing waits for a link. A full Stream drops its oldest records.'];
  if (left === 0) return ['bad', 'No time left', 'A Stream is full, or the disk takes nothing.'];
  if (left == null) return ['idle', 'No load yet', 'This is estimated from the messages that arrive.'];
  return [left < 3600 ? 'bad' : left < 8 * 3600 ? 'warn' : '', span(left), `Until a Stream or the disk is full, at ${rate(load)} messages (${size(bytes)}) a second.`];
}

function beingStored() {
  const failures = s => s.messages.refused + s.messages.not_stored, arriving = perSecond(s => s.messages.published);
  if (!status.healthy) return ['bad', 'No', status.storage.error];
  if (perSecond(failures)) return ['bad', 'Not all', status.messages.last_cause];
  const unstored = unacknowledged(l => ['no_room', 'no_memory', 'disk_fault', 'damaged'].includes(l.cause));
  if (unstored) return ['bad', 'Not all', unstored];
  return ['good', 'Yes', (arriving == null ? `${plural(status.messages.published, 'message')} so far.` : `${rate(arriving)} messages a second are arriving.`) +
    (failures(status) ? ` ${count(failures(status))} could not be stored earlier.` : ' None has been refused since the start.')];
}

function facts() {
  const {mqtt, storage, outlook, hardware, process} = status, most = (list, of) => Math.max(...list.map(of));
  return [
    ['Clients', count(sum([mqtt, status.kafka, status.amqp, status.http], listener => listener?.clients ?? 0))],
    ['Disk free', size(storage.free_bytes)],
    ['Written a day', size(storage.bytes_per_day)],
    ['Flash life', outlook.flash_life_days != null && !storage.in_ram && span(outlook.flash_life_days * 86400)],
    ['eMMC life used', hardware.emmc?.length && `up to ${most(hardware.emmc, e => e.life_used_percent)}%`],
    ['Temperature', hardware.temperatures?.length && `${most(hardware.temperatures, t => t.celsius).toFixed(0)} °C`],
    ['Memory', size(process.resident_bytes)],
  ].filter(([, value]) => value);
}

// acknowledge marks only the counts that were on the screen at the click.
async function acknowledge(losses) {
  if (!await agreed('Mark these losses as seen? The counts are kept.', 'Acknowledge')) return;
  try {
    await post('losses/ack', {losses: losses.map(({where, outcome, cause, count}) => ({where, outcome, cause, count}))});
    say('acknowledge-note', '');
  } catch (error) {
    say('acknowledge-note', error.message, true);
  }
}

function drawProblems() {
  const {problems, losses} = status, open = losses.filter(l => l.unacknowledged), time = at => at ? moment(at) : 'unknown';
  $('problems').hidden = !problems.length;
  fill($('problem-list'), problems.map(p => h('li', {}, h('pre', {}, p))));
  $('losses').hidden = !losses.length;
  fill($('loss-list'), table([
    ['Where', l => h('span', {class: `dot ${l.problem ? 'bad' : 'idle'}`}, l.where)],
    ['Outcome', l => [spaced(l.outcome), h('small', {}, spaced(l.cause))]],
    ['Messages', l => [count(l.count), l.unacknowledged > 0 && h('small', {}, `${count(l.unacknowledged)} unacknowledged`)], 'number'],
    ['Last', l => [time(l.last), h('small', {}, `first ${time(l.first)}`)], 'number'],
  ], losses, ''));
  $('acknowledge').hidden = !open.length;
  $('acknowledge').onclick = () => acknowledge(open);
}

views.overview = {
  async draw() {
    fill($('answers'), [
      ['Is my data getting out?', ...gettingOut()], ['How long can I last offline?', ...lastingOffline()], ['Is it being stored?', ...beingStored()],
    ].map(([question, tone, headline, detail]) => h('div', {class: `card ${tone}`}, h('h2', {}, question), h('strong', {}, headline), h('p', {}, detail))));
    fill($('facts'), facts().map(([name, value]) => h('div', {}, h('dt', {}, name), h('dd', {}, value))));
    drawFlow();
    drawProblems();
    $('flash').hidden = !status.flash.why || status.flash.problem;
    fill($('flash-why'), h('pre', {}, status.flash.why));
    if (status.at - sampledAt >= sampleSeconds * 1000 / 2) {
      sampledAt = status.at;
      samples = await get('history');
    }
    chart('rate-chart', samples, ['published', 'sent']);
    chart('backlog-chart', samples, ['backlog']);
  },
};
