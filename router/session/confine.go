package session

// Confine suspends the Subscriptions that the attached Client may not use, and takes up those that it may.
// A suspended one stays stored and gets nothing, until the next Confine or start. It returns how many there are.
func (s *Session) Confine(usable func(*Subscription) bool) (suspended int) {
	var stop, start []Subscription
	sub := new(Subscription)
	for *sub = range s.Subscriptions() {
		held := s.subscriptions.others[sub.Name]
		bound := held == nil || held.bound != nil
		if !usable(sub) {
			suspended++
			if bound {
				stop = append(stop, *sub)
			}
		} else if !bound && sub.Filter != "" {
			start = append(start, *sub)
		}
	}
	for _, sub := range stop {
		s.keep(sub, nil)
	}
	for _, sub := range start {
		_, _ = s.bind(sub) // one that the limits refuse stays as it is
	}
	return suspended
}
