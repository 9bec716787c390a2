// Package copies has the parts of a deep copy. Each keeps nil as nil, so that a copy equals its original.
package copies

// Slice returns what f makes of each element.
func Slice[From, To any](from []From, f func(From) To) []To {
	if from == nil {
		return nil
	}
	to := make([]To, len(from))
	for i, element := range from {
		to[i] = f(element)
	}
	return to
}

// Pointer returns a new pointer to the same value.
func Pointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
