package packing

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetpack/fleetpack/instancetypes"
)

const (
	// unset stands for leaving an open label off the node.
	unset = "\x00unset"
	// anyValue is given to a label that must exist, and that no pod has a value for.
	anyValue = "any"
	// maxLabelCombinations is the most variants for which every combination is tried.
	maxLabelCombinations = 64
)

// openLabel is a custom label whose value the plan chooses.
type openLabel struct {
	key string
	// values are worth trying, the default first.
	values []string
}

// chooseVariants gives the pool one variant for each useful choice of its open
// labels. From then on a label is a fact of an offer like any other.
func (m *model) chooseVariants(p *pool) {
	var open []openLabel
	var wishes []instancetypes.Requirements
	if len(p.onOpenLabels) > 0 {
		wishes = m.labelWishes()
	}
	combinations := 1
	for _, key := range lo.Uniq(lo.Map(p.onOpenLabels, func(r instancetypes.Requirement, _ int) string { return r.Key })) {
		values := m.usefulValues(key, requirementsOn(key, p.onOpenLabels), wishes)
		if len(values) == 0 {
			p.fault = fmt.Errorf("no value of %s meets all its requirements", key)
			return
		}
		open = append(open, openLabel{key, values})
		combinations = min(combinations*len(values), maxLabelCombinations+1)
	}
	choices := everyCombination
	if combinations > maxLabelCombinations {
		choices = func(open []openLabel) [][]string { return wishedCombinations(open, wishes) }
	}
	for _, choice := range choices(open) {
		labels := maps.Clone(p.fixedLabels)
		for i, value := range choice {
			if value != unset {
				labels[open[i].key] = value
			}
		}
		p.variants = append(p.variants, &variant{pool: p, labels: labels})
	}
}

// labelWishes lists each way in which a pod, a daemon or a node request can be satisfied.
func (m *model) labelWishes() []instancetypes.Requirements {
	var wishes []instancetypes.Requirements
	for _, n := range m.needs {
		for _, term := range n.terms() {
			wishes = append(wishes, term)
			for _, preference := range n.preferred {
				wishes = append(wishes, slices.Concat(term, preference))
			}
		}
	}
	for _, d := range m.daemons {
		wishes = append(wishes, d.terms()...)
	}
	for _, request := range m.requests {
		wishes = append(wishes, request.Requirements)
	}
	return wishes
}

// usefulValues returns the values that the pool allows and that somebody can tell apart.
func (m *model) usefulValues(key string, own instancetypes.Requirements, wishes []instancetypes.Requirements) []string {
	isTopologyKey := slices.ContainsFunc(m.needs, func(n *needs) bool { return slices.Contains(n.topologyKeys(), key) })
	candidates := slices.Concat([]string{unset}, mentionedValues(own), []string{anyValue})
	var asked []instancetypes.Requirements
	for _, wish := range wishes {
		if wish = requirementsOn(key, wish); len(wish) > 0 {
			asked = append(asked, wish)
			candidates = append(candidates, mentionedValues(wish)...)
		}
	}
	candidates = lo.Filter(lo.Uniq(candidates), func(value string, _ int) bool {
		return allowsValue(own, value) && (value == unset || len(validation.IsValidLabelValue(value)) == 0)
	})
	listed := slices.ContainsFunc(own, func(r instancetypes.Requirement) bool { return r.Operator == instancetypes.In })
	if isTopologyKey && listed {
		return candidates
	}
	return lo.UniqBy(candidates, func(value string) string {
		var verdicts signature
		for _, wish := range asked {
			verdicts = verdicts.flag(allowsValue(wish, value))
		}
		return string(verdicts)
	})
}

// mentionedValues returns the values that requirements list, and the numbers at their bounds.
func mentionedValues(requirements instancetypes.Requirements) []string {
	var values []string
	for _, r := range requirements {
		switch r.Operator {
		case instancetypes.In:
			values = append(values, slices.Sorted(slices.Values(r.Values))...)
		case instancetypes.Gt, instancetypes.Gte, instancetypes.Lt, instancetypes.Lte:
			if bound, err := strconv.ParseInt(lo.FirstOrEmpty(r.Values), 10, 64); err == nil {
				values = append(values, strconv.FormatInt(bound, 10), strconv.FormatInt(bound+1, 10), strconv.FormatInt(bound-1, 10))
			}
		default:
		}
	}
	return values
}

func requirementsOn(key string, requirements instancetypes.Requirements) instancetypes.Requirements {
	return lo.Filter(requirements, func(r instancetypes.Requirement, _ int) bool { return r.Key == key })
}

func allowsValue(requirements instancetypes.Requirements, value string) bool {
	return lo.EveryBy(requirements, func(r instancetypes.Requirement) bool { return r.Allows(value, value != unset) })
}

func everyCombination(open []openLabel) [][]string {
	choices := [][]string{nil}
	for _, label := range open {
		choices = lo.CrossJoinBy2(choices, label.values, func(choice []string, value string) []string {
			return append(slices.Clone(choice), value)
		})
	}
	return choices
}

// wishedCombinations returns each value beside the other labels' defaults, and
// one combination for each wish.
func wishedCombinations(open []openLabel, wishes []instancetypes.Requirements) [][]string {
	defaults := lo.Map(open, func(label openLabel, _ int) string { return label.values[0] })
	var choices [][]string
	for i, label := range open {
		for _, value := range label.values {
			choice := slices.Clone(defaults)
			choice[i] = value
			choices = append(choices, choice)
		}
	}
	for _, wish := range wishes {
		choices = append(choices, lo.Map(open, func(label openLabel, _ int) string {
			asked := requirementsOn(label.key, wish)
			return lo.FindOrElse(label.values, label.values[0], func(value string) bool { return allowsValue(asked, value) })
		}))
	}
	return lo.UniqBy(choices, func(choice []string) string { return fmt.Sprintf("%q", choice) })
}
