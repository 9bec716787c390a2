package packing

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

type ruleKind int8

const (
	// spread is a topology spread constraint.
	spread ruleKind = iota
	// together is pod affinity, or a volume that pods must share.
	together
	// apart is pod anti-affinity, or a host port.
	apart
)

// rule is a constraint between pods. Some pods hold it and some match it, and it
// bounds the number of matching pods in the domain of each holder.
type rule struct {
	id   int
	kind ruleKind
	soft bool
	key  string
	// column is nil for a rule whose domains are single nodes.
	column *column
	// offset is where the rule's domains start in an attempt's counts.
	offset int
	// A pod matches if all the selectors select it. A port or a volume has none.
	selectors []podSelector
	port      *hostPort
	volume    string

	maxSkew, minDomains int32
	// counted holds the sites whose pods a spread counts.
	counted *siteSet
	// siblings are a pod's required affinity terms, this one among them.
	siblings []*rule

	// daemonSites has the sites of each daemon that holds or matches the rule.
	daemonSites []*siteSet
	// holders are the pending profiles that hold the rule.
	holders []*profile
	// classCount is the number of pending classes that hold or match the rule.
	classCount int
}

// mark is how one pod stands to one rule.
type mark struct {
	*rule
	holds, matches bool
}

// ruleBook holds each distinct rule once.
type ruleBook struct {
	*ruleIndex
	list        []*rule
	domainCount int
	byKey       map[string]*rule
	byPort      map[portNumber][]*rule
}

func (m *model) addRule(r rule, context signature) *rule {
	key := context.number(int64(r.kind)).flag(r.soft).text(r.key).text(r.volume).number(int64(r.maxSkew)).number(int64(r.minDomains))
	for _, selector := range r.selectors {
		key = key.podSelector(selector)
	}
	book := m.rules
	return interned(book.byKey, key, func() *rule {
		r := r
		r.id, r.siblings = len(book.list), []*rule{&r}
		if r.key != corev1.LabelHostname {
			r.column, r.offset = m.column(r.key), book.domainCount
			book.domainCount += len(r.column.values)
		}
		if r.port != nil {
			book.byPort[r.port.portNumber] = append(book.byPort[r.port.portNumber], &r)
		} else if len(r.selectors) > 0 {
			book.add(&r)
		}
		book.list = append(book.list, &r)
		return &r
	})
}

type weightedRule struct {
	*rule
	weight int32
}

// Required rules come before every preference, and a preferred spread before the other preferences.
const (
	softSpreadWeight = 101
	requiredWeight   = 102
)

// readRules gives n its rules, the required ones first and the rest by weight.
func (m *model) readRules(n *needs) {
	spreads, err := m.readSpreads(n)
	if err != nil {
		n.invalid("topologySpreadConstraints", err)
	}
	terms, err := m.readAffinity(n)
	if err != nil {
		n.invalid("affinity", err)
	}
	for _, port := range hostPortsOf(n.spec) {
		context := signature{'p'}.text(port.address).text(string(port.protocol)).number(int64(port.number))
		n.rules = append(n.rules, m.addRule(rule{kind: apart, key: corev1.LabelHostname, port: &port}, context))
	}
	for _, id := range n.extra.sharedVolumes {
		n.rules = append(n.rules, m.addRule(rule{kind: together, key: corev1.LabelHostname, volume: id}, signature{'v'}))
	}
	terms = append(spreads, terms...)
	slices.SortStableFunc(terms, func(a, b weightedRule) int { return int(b.weight) - int(a.weight) })
	for _, term := range terms {
		n.rules = append(n.rules, term.rule)
	}
}

var errNoTopologyKey = errors.New("topologyKey is empty")

func (m *model) readSpreads(n *needs) ([]weightedRule, error) {
	var rules []weightedRule
	for _, c := range n.spec.TopologySpreadConstraints {
		soft := c.WhenUnsatisfiable == corev1.ScheduleAnyway
		selector, err := readLabelSelector(c.LabelSelector)
		switch {
		case err != nil:
			return nil, err
		case c.TopologyKey == "":
			return nil, errNoTopologyKey
		case c.MaxSkew < 1:
			return nil, fmt.Errorf("maxSkew is %d, but must be at least 1", c.MaxSkew)
		case !soft && c.WhenUnsatisfiable != corev1.DoNotSchedule:
			return nil, fmt.Errorf("whenUnsatisfiable is %q, not DoNotSchedule or ScheduleAnyway", c.WhenUnsatisfiable)
		case soft && m.input.Options.IgnorePreferences:
			continue
		}
		selector.addOwnLabels(instancetypes.In, c.MatchLabelKeys, n.labels)
		// The scheduler counts no pod for an empty selector.
		selector.set = len(selector.requirements) > 0
		r := rule{
			kind: spread, soft: soft, key: c.TopologyKey, maxSkew: c.MaxSkew, minDomains: lo.FromPtr(c.MinDomains),
			selectors: []podSelector{{pods: selector, namespaces: []string{n.namespace}}}, counted: m.countedSites(n, &c),
		}
		rules = append(rules, weightedRule{m.addRule(r, signature{'s'}.number(int64(r.counted.id))), lo.Ternary[int32](soft, softSpreadWeight, requiredWeight)})
	}
	return rules, nil
}

// countedSites applies a spread's node policies. A node must also have the keys
// of all the pod's required spreads.
func (m *model) countedSites(n *needs, c *corev1.TopologySpreadConstraint) *siteSet {
	sites := m.labelled(c.TopologyKey)
	for _, other := range n.spec.TopologySpreadConstraints {
		if other.WhenUnsatisfiable == corev1.DoNotSchedule {
			sites = m.and(sites, m.labelled(other.TopologyKey))
		}
	}
	if lo.FromPtr(c.NodeAffinityPolicy) != corev1.NodeInclusionPolicyIgnore {
		sites = m.and(sites, n.selected)
	}
	if lo.FromPtr(c.NodeTaintsPolicy) == corev1.NodeInclusionPolicyHonor {
		sites = m.and(sites, n.tolerated)
	}
	return sites
}

func (m *model) readAffinity(n *needs) ([]weightedRule, error) {
	var rules []weightedRule
	var keys []string
	var selectors []podSelector
	for term := range affinityTermsOf(n.spec) {
		selector, err := readAffinitySelector(term.PodAffinityTerm, n.namespace, n.labels)
		switch {
		case err != nil:
			return nil, err
		case term.TopologyKey == "":
			return nil, errNoTopologyKey
		case term.soft && m.input.Options.IgnorePreferences:
		case term.kind == together && !term.soft:
			keys, selectors = append(keys, term.TopologyKey), append(selectors, selector)
		default:
			rules = append(rules, weightedRule{m.addTerm(term, selector), lo.Ternary(term.soft, min(term.weight, softSpreadWeight), requiredWeight)})
		}
	}
	// The scheduler counts a pod for required affinity only if it matches every term.
	siblings := lo.Map(keys, func(key string, _ int) *rule {
		return m.addRule(rule{kind: together, key: key, selectors: selectors}, signature{'t'}.texts(keys))
	})
	for _, r := range siblings {
		r.siblings = siblings
		rules = append(rules, weightedRule{r, requiredWeight})
	}
	return rules, nil
}

func (m *model) addTerm(term affinityTerm, selector podSelector) *rule {
	return m.addRule(rule{kind: term.kind, soft: term.soft, key: term.TopologyKey, selectors: []podSelector{selector}}, signature{'a'})
}

// repellingRules returns a placed pod's required anti-affinity, the one kind of
// rule that goes on binding other pods.
func (m *model) repellingRules(namespace string, labels map[string]string, spec *corev1.PodSpec) []*rule {
	var rules []*rule
	for term := range affinityTermsOf(spec) {
		if term.kind != apart || term.soft {
			continue
		}
		// The scheduler too skips a term that it cannot parse.
		if selector, err := readAffinitySelector(term.PodAffinityTerm, namespace, labels); err == nil {
			rules = append(rules, m.addTerm(term, selector))
		}
	}
	return rules
}

// marks returns how a pod stands to the rules, starting with those that it holds.
func (book *ruleBook) marks(held []*rule, selecting *ruleList, spec *corev1.PodSpec) []mark {
	var marks []mark
	markFor := func(r *rule) *mark {
		at := slices.IndexFunc(marks, func(m mark) bool { return m.rule == r })
		if at < 0 {
			at, marks = len(marks), append(marks, mark{rule: r})
		}
		return &marks[at]
	}
	for _, r := range held {
		*markFor(r) = mark{rule: r, holds: true, matches: r.volume != ""}
	}
	for _, r := range lo.FromPtr(selecting) {
		markFor(r).matches = true
	}
	if len(book.byPort) == 0 {
		return marks
	}
	for _, port := range hostPortsOf(spec) {
		for _, r := range book.byPort[port.portNumber] {
			if port.clashesWith(*r.port) {
				markFor(r).matches = true
			}
		}
	}
	return marks
}

// miss describes the instance types on which the mark fails.
func (m mark) miss() (ReasonCode, string) {
	pods := strings.Join(lo.Map(m.selectors, func(s podSelector, _ int) string { return s.pods.String() }), " and ")
	switch {
	case m.port != nil:
		return ReasonHostPort, fmt.Sprintf("with host port %d/%s taken", m.port.number, m.port.protocol)
	case m.volume != "":
		return ReasonVolume, fmt.Sprintf("away from the other pods of claim %s", m.volume)
	case m.kind == spread && m.minDomains > 1:
		return ReasonTopology, fmt.Sprintf("against the spread of %s over %s (maxSkew %d, minDomains %d)", pods, m.key, m.maxSkew, m.minDomains)
	case m.kind == spread:
		return ReasonTopology, fmt.Sprintf("against the spread of %s over %s (maxSkew %d)", pods, m.key, m.maxSkew)
	case m.kind == together:
		return ReasonTopology, fmt.Sprintf("against the affinity to %s by %s", pods, m.key)
	case m.holds:
		return ReasonTopology, fmt.Sprintf("against the anti-affinity to %s by %s", pods, m.key)
	}
	return ReasonTopology, fmt.Sprintf("against another pod's anti-affinity to %s by %s", pods, m.key)
}
