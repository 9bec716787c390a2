package specs

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"
)

// The pattern admits only what can be read back, since one object that cannot stops a whole informer.
// +kubebuilder:validation:Type=string
// +kubebuilder:validation:Pattern=`^(0|[0-9]{1,6}(\.[0-9]{1,9})?(h|m|s|ms)([0-9]{1,6}(\.[0-9]{1,9})?(m|s|ms)){0,3})$`

// Duration is text such as "30s", "1h30m" or "720h". The largest unit is the hour.
type Duration time.Duration

// String returns the duration with no trailing zero units, as in "720h".
func (d Duration) String() string {
	text := time.Duration(d).String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// MarshalJSON writes the duration as text.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON reads text for [time.ParseDuration]. It refuses a number, which has no unit.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		if parsed, err := time.ParseDuration(text); err == nil {
			*d = Duration(parsed)
			return nil
		}
	}
	// The decoder adds the field's path to an error of this type.
	return &json.UnmarshalTypeError{Value: string(data) + ` (write a duration as "30s", "5m" or "720h")`, Type: reflect.TypeFor[Duration]()}
}
