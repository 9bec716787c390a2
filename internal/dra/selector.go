package dra

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
)

// Matcher is a packing.DeviceMatcher.
type Matcher interface {
	MatchDevice(expression, driver string, device *resourcev1.Device) (bool, error)
}

// ErrUnsupported marks what Kubernetes can do, and a plan cannot foresee.
var ErrUnsupported = errors.New("is not supported")

// Plain is the Matcher of a caller that has none. It knows the part of CEL in which stock device
// classes are written: comparisons of the driver or an attribute with a literal, joined by &&.
type Plain struct{}

const quoted = `(?:'([^'\\]*)'|"([^"\\]*)")`

var comparisonPattern = regexp.MustCompile(`^\s*device\.(?:driver|attributes\[` + quoted + `\](?:\.([A-Za-z_]\w*)|\[` + quoted + `\]))` +
	`\s*(==|!=)\s*(?:` + quoted + `|(true|false|0|-?[1-9]\d*))\s*$`)

type comparison struct {
	// domain is empty for the driver.
	domain, name string
	equal        bool
	literal      Value
}

func parse(expression string) (all []comparison, err error) {
	for part := range strings.SplitSeq(expression, "&&") {
		m := comparisonPattern.FindStringSubmatch(part)
		if m == nil || (m[1]+m[2] == "") != (m[3]+m[4]+m[5] == "") {
			return nil, fmt.Errorf("the selector %q %w without a CEL evaluator (Options.DeviceMatcher)", expression, ErrUnsupported)
		}
		all = append(all, comparison{m[1] + m[2], m[3] + m[4] + m[5], m[6] == "==", Value(cmp.Or(m[9], strconv.Quote(m[7]+m[8])))})
	}
	return all, nil
}

// MatchDevice follows CEL, in which a false operand of && outweighs an error.
func (Plain) MatchDevice(expression, driver string, device *resourcev1.Device) (bool, error) {
	comparisons, err := parse(expression)
	for _, c := range comparisons {
		value := Value(strconv.Quote(driver))
		if c.domain != "" {
			value = Attribute(driver, device, c.domain+"/"+c.name)
		}
		switch {
		case value == "":
			err = fmt.Errorf("no such key: %s", c.name)
		case value[0] == 'v':
			err = fmt.Errorf("%s is a version, which equals no literal", c.name)
		case (value == c.literal) != c.equal:
			return false, nil
		}
	}
	return err == nil, err
}

// Value is an attribute as text, such that only equal values of one type are equal. It is empty for none.
type Value string

// Attribute reads an attribute by its name with its domain.
func Attribute(driver string, device *resourcev1.Device, name string) Value {
	switch a, _ := Lookup(driver, device.Attributes, name); {
	case a.StringValue != nil:
		return Value(strconv.Quote(*a.StringValue))
	case a.IntValue != nil:
		return Value(strconv.FormatInt(*a.IntValue, 10))
	case a.BoolValue != nil:
		return Value(strconv.FormatBool(*a.BoolValue))
	case a.VersionValue != nil:
		return Value("v" + *a.VersionValue)
	}
	return ""
}

// Lookup finds an attribute or a capacity. Either side may leave out the driver's own domain.
func Lookup[V any](driver string, values map[resourcev1.QualifiedName]V, name string) (V, bool) {
	short := strings.TrimPrefix(name, driver+"/")
	if value, found := values[resourcev1.QualifiedName(short)]; found {
		return value, true
	}
	value, found := values[resourcev1.QualifiedName(driver+"/"+short)]
	return value, found
}

// Selects applies selectors in order, as far as the first that fails.
func Selects(matcher Matcher, selectors []resourcev1.DeviceSelector, driver string, device *resourcev1.Device) (bool, error) {
	for _, selector := range selectors {
		if selector.CEL == nil {
			return false, errNoCEL
		}
		if matches, err := matcher.MatchDevice(selector.CEL.Expression, driver, device); !matches || err != nil {
			return false, err
		}
	}
	return true, nil
}

var errNoCEL = fmt.Errorf("a selector without cel %w", ErrUnsupported)

// Understands reports the first selector that is beyond the matcher, whatever the device.
func Understands(matcher Matcher, selectors []resourcev1.DeviceSelector) error {
	for _, selector := range selectors {
		if selector.CEL == nil {
			return errNoCEL
		}
		if _, plain := matcher.(Plain); plain {
			if _, err := parse(selector.CEL.Expression); err != nil {
				return err
			}
		}
	}
	return nil
}
