package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/fleetpack/fleetpack/examples/plan/internal/savings"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// terms are those on which the user buys.
type terms struct {
	discounts  []savings.Discount
	commitment savings.Commitment
}

func (t *terms) addDiscount(text string) error {
	on, number, selective := strings.Cut(strings.ToLower(text), "=")
	if !selective {
		on, number = "", on
	} else if strings.TrimSpace(on) == "" {
		return errors.New("name spot, on-demand or a family before the =")
	}
	percent, err := parsePercent(number)
	t.discounts = append(t.discounts, savings.Discount{On: strings.TrimSpace(on), Percent: percent})
	return err
}

func (t *terms) setCommitment(text string) error {
	price, err := instancetypes.ParsePrice(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "$"), "/h"))
	if err != nil {
		return errors.New("use dollars an hour, as in 12.50")
	}
	t.commitment.Hourly = savings.Money(price)
	return nil
}

func (t *terms) setCommitmentDiscount(text string) (err error) {
	t.commitment.DiscountPercent, err = parsePercent(text)
	return err
}

func parsePercent(text string) (float64, error) {
	number, marked := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	switch {
	case err != nil || !(percent >= 0 && percent <= 99):
		return 0, errors.New("use a percentage from 0 to 99, as in 12.5")
	case percent > 0 && percent < 1 && !marked:
		return 0, fmt.Errorf("write %.4g for %.4[1]g%%, or %s%% if you mean that", 100*percent, number)
	}
	return percent, nil
}

// overrides returns the discounts in the library's terms.
func (t *terms) overrides(catalog *instancetypes.Catalog) ([]instancetypes.Override, error) {
	return lo.MapErr(t.discounts, func(d savings.Discount, _ int) (instancetypes.Override, error) {
		is := func(key, value string) instancetypes.Requirement {
			return instancetypes.Requirement{Key: key, Operator: instancetypes.In, Values: []string{value}}
		}
		o := instancetypes.Override{DiscountPercent: d.Percent}
		switch {
		case d.On == "":
		case d.On == string(instancetypes.Spot), d.On == string(instancetypes.OnDemand):
			o.Selector = instancetypes.Requirements{is(instancetypes.LabelCapacityType, d.On)}
		case slices.ContainsFunc(catalog.Hardware, func(h instancetypes.Hardware) bool { return strings.HasPrefix(h.Name, d.On+".") }):
			o.Selector = instancetypes.Requirements{is(instancetypes.LabelFamily, d.On), is(instancetypes.LabelCapacityType, string(instancetypes.OnDemand))}
		default:
			return o, fmt.Errorf("--discount is for %q, which is not spot, on-demand or an instance family of the catalog, such as m5", d.On)
		}
		return o, nil
	})
}
