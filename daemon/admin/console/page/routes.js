// Routes, with a way to their dead letters.

// deadLettersOf gives the Stream or Queue that has a route's dead letters, as the message browser lists it.
function deadLettersOf(route) {
  return sources().find(s => s.namespace === route.namespace && `${s.kind.toLowerCase()} ${s.name}` === route.dead_letters_in);
}

// It goes by what is stored, since a route's counts start afresh with the daemon.
function deadLetterButton(route) {
  const kept = deadLettersOf(route);
  return h('button', {
    disabled: !(kept?.records || kept?.messages) && '',
    title: `In ${route.dead_letters_in}`,
    onclick() { [wantedSource, location.hash] = [kept.key, 'messages']; },
  }, 'Dead letters');
}

views.routes = {
  draw() {
    const note = (tone, text) => h('small', {class: `toned ${tone}`}, text);
    fill($('route-list'), table([
      ['Route', r => [
        named(r), r.error && note('bad', `Held up: ${r.error}`), r.last_failure && note('warn', `Last failed at ${r.last_failure}`),
        r.evicted > 0 && note('warn', `${count(r.evicted)} evicted; raise max_state`),
      ]],
      ['Received', r => count(r.received), 'number'],
      ['Sent', r => count(r.sent), 'number'],
      ['Dropped', r => count(r.dropped), 'number'],
      ['Dead', r => count(r.dead_letters), 'number'],
      ['Backlog', r => [count(r.backlog), r.open_sets > 0 && h('small', {}, plural(r.open_sets, 'open set') + (r.open_sets > 1 ? ' or windows' : ' or window'))], 'number'],
      ['', deadLetterButton, 'number'],
    ], status.routes, 'There are no routes. Define one as [routes.NAME].'));
  },
};
