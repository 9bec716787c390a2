package instancetypes

import (
	"errors"
	"fmt"
	"regexp"
)

// Catalog is one region's hardware and prices. It is plain data: a caller may
// build or edit one, while nothing else is reading it.
type Catalog struct {
	// Region is the nodes' topology.kubernetes.io/region label. Empty means no label.
	Region   string
	Hardware []Hardware
}

func (c *Catalog) validate() error {
	if c == nil {
		return errors.New("it is nil")
	}
	if !isLabelValue(c.Region) {
		return fmt.Errorf("region %q is not a valid label value", c.Region)
	}
	seen := make(map[string]bool, len(c.Hardware))
	for i := range c.Hardware {
		h := &c.Hardware[i]
		err := h.validate()
		for o := 0; err == nil && o < len(h.Offerings); o++ {
			err = h.Offerings[o].validate()
		}
		if err == nil && seen[h.Name] {
			err = errors.New("it is listed twice")
		}
		if err != nil {
			return fmt.Errorf("instance type %q (item %d): %w", h.Name, i+1, err)
		}
		seen[h.Name] = true
	}
	return nil
}

// regionPattern finds the region in us-east-1a, us-gov-west-1b and us-west-2-lax-1a.
var regionPattern = regexp.MustCompile(`^[a-z]+(?:-[a-z]+)+-\d+`)

// regionOfZones returns the one region that the offerings are in. Zones that are
// not named as AWS names them are in none.
func (c *Catalog) regionOfZones() (string, error) {
	var region, witness string
	seen := map[string]bool{}
	for i := range c.Hardware {
		for _, o := range c.Hardware[i].Offerings {
			if seen[o.Zone] {
				continue
			}
			seen[o.Zone] = true
			switch found := regionPattern.FindString(o.Zone); {
			case region == "":
				region, witness = found, o.Zone
			case found != "" && found != region:
				return "", fmt.Errorf("zones %s and %s are in different regions, but a catalog is for one", witness, o.Zone)
			}
		}
	}
	return region, nil
}
