package source

// An Outcome is how a Step went.
type Outcome string

// The Outcomes. With a Warning, Readings still come.
const (
	Passed  Outcome = "ok"
	Warning Outcome = "warning"
	Failed  Outcome = "failed"
)

// A Step is one of doctor's checks of a source.
type Step struct {
	// Name is one short word, such as tcp. Subject is the address or the point, if there is one.
	Name, Subject  string
	Outcome        Outcome
	Detail, Remedy string
}
