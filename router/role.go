package router

// A Role says how a Destination takes part when a publish finds no room.
type Role uint8

const (
	// Required Destinations get a publish all together, or none does and it is refused.
	// It is the Role of one that states no other.
	Required Role = iota
	// Independent ones also get a refused publish, if they have room. Without room they refuse it.
	Independent
	// Optional ones are Independent, but one that is full misses the Message and refuses nobody.
	Optional
	// A Subscriber gets a publish whether or not it is refused. Its Logs must have an Overflow.
	Subscriber
)

// A HasRole is a Destination that is not always Required. One that a publish names as its Target always is.
type HasRole interface{ Role(*Message) Role }

// A HasPlace is a Destination that has its own place in the account of losses.
type HasPlace interface{ Place() string }

func roleOf(d Destination, m *Message) Role {
	if stated, ok := d.(HasRole); ok {
		return stated.Role(m)
	}
	return Required
}
