package bridge

import "github.com/mochi-mqtt/server/v2/packets"

// Mosquitto 2.0 keeps the options that a subscription was made with. So one from before the Bridge announced itself
// must be ended and made again. A shared subscription to the same filter, its stand-in, takes what is published in
// between. Where the remote grants none the subscription stays as it is, since ending it could lose a Message.

// maxExtraHangups is how often the remote may hang up on a stand-in or a probe before the Bridge does without them.
// Some brokers refuse in that way any filter that their rules do not spell out.
const maxExtraHangups = 2

func (b *Bridge) takesExtraFilters() bool { return b.extraHangups < maxExtraHangups }

// noteExtraHangup is for when the remote has hung up.
func (s *session) noteExtraHangup() {
	for _, r := range s.requests {
		if r.probe != nil || r.standIn {
			if s.extraHangups++; !s.takesExtraFilters() {
				s.link.Log.Warn("the remote hangs up on filters that the config lacks, so a retained message that it deleted during an outage stays here",
					"event", "subscription")
			}
			return
		}
	}
}

func (b *Bridge) standInFor(src *source) string { return "$share/sluice-" + b.mark + "/" + src.Filter }

func (s *session) beginRenewal(src *source) {
	id, filter := s.nextID(), s.standInFor(src)
	s.keepFilters(append(s.knownFilters(), filter))
	s.requests[id] = request{source: src, standIn: true}
	s.renewals++
	s.mirror.noteStandIn()
	s.conn.Write(packets.Subscribe, &packets.Packet{PacketID: id, Filters: packets.Subscriptions{{Filter: filter, Qos: src.qos()}}})
}

// standInAnswered goes on with a renewal.
func (s *session) standInAnswered(src *source, granted bool) {
	if granted {
		s.unsubscribe(src.Filter, request{})
	}
	s.ask(request{source: src, renews: true})
}

func (s *session) endRenewal(src *source) {
	filter := s.standInFor(src)
	s.unsubscribe(filter, request{filter: filter})
	s.renewals--
	s.learn(untested) // any echoes so far were the old subscription's
}
