package packing

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// signature is an unambiguous encoding of values, for finding equal ones in a map.
type signature []byte

func (s signature) number(n int64) signature { return binary.AppendVarint(s, n) }

func (s signature) text(text string) signature { return append(s.number(int64(len(text))), text...) }

func (s signature) flag(set bool) signature {
	if set {
		return append(s, 1)
	}
	return append(s, 0)
}

func (s signature) amounts(amounts vector) signature {
	for _, amount := range amounts {
		s = s.number(amount)
	}
	return s
}

func (s signature) labels(labels map[string]string) signature {
	s = s.number(int64(len(labels)))
	if len(labels) > 1 {
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			s = s.text(key).text(labels[key])
		}
		return s
	}
	for key, value := range labels {
		s = s.text(key).text(value)
	}
	return s
}

// apiMessage is a k8s.io/api struct. Its protobuf encoding is deterministic, and
// covers fields that later Kubernetes versions add.
type apiMessage interface {
	Size() int
	MarshalToSizedBuffer(buffer []byte) (int, error)
}

func (s signature) message(m apiMessage) signature {
	size := m.Size()
	s = slices.Grow(s.number(int64(size)), size)
	if size > 0 {
		// Generated code fails only for a buffer of the wrong size.
		_, _ = m.MarshalToSizedBuffer(s[len(s) : len(s)+size])
	}
	return s[:len(s)+size]
}

func (s signature) texts(texts []string) signature {
	s = s.number(int64(len(texts)))
	for _, text := range texts {
		s = s.text(text)
	}
	return s
}

func (s signature) labelValues(labels map[string]string, keys []string) signature {
	for _, key := range keys {
		value, present := labels[key]
		s = s.flag(present).text(value)
	}
	return s
}

func (s signature) requirement(r instancetypes.Requirement) signature {
	return s.text(r.Key).text(string(r.Operator)).texts(r.Values)
}

// interned returns the value stored under a signature, and builds it on first sight.
func interned[V any](values map[string]V, key signature, build func() V) V {
	value, known := values[string(key)]
	if !known {
		name := string(key) // build may reuse the signature's memory
		value = build()
		values[name] = value
	}
	return value
}
