package router

// Reaches reports whether any Destination would now get a Message, by its Topic or as a retained one.
func (r *Router) Reaches(m *Message) bool {
	return m.Retain && r.retainer != nil || len(r.match(m.Topic, nil)) > 0
}
