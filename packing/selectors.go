package packing

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetpack/fleetpack/instancetypes"
)

// labelSelector is a selector of pods or namespaces. The zero value selects nothing.
type labelSelector struct {
	set          bool
	requirements instancetypes.Requirements
}

func readLabelSelector(selector *metav1.LabelSelector) (labelSelector, error) {
	if selector == nil {
		return labelSelector{}, nil
	}
	s := labelSelector{set: true}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		s.requirements = append(s.requirements, labelIs(key, selector.MatchLabels[key]))
	}
	for _, expression := range selector.MatchExpressions {
		r := instancetypes.Requirement{Key: expression.Key, Operator: instancetypes.Operator(expression.Operator), Values: expression.Values}
		if !slices.Contains([]instancetypes.Operator{instancetypes.In, instancetypes.NotIn, instancetypes.Exists, instancetypes.DoesNotExist}, r.Operator) {
			return labelSelector{}, fmt.Errorf("selector on %q: unknown operator %q", r.Key, r.Operator)
		}
		if err := r.Validate(); err != nil {
			return labelSelector{}, err
		}
		s.requirements = append(s.requirements, r)
	}
	return s, nil
}

// addOwnLabels compares other pods' labels with those of the pod that holds the selector.
func (s *labelSelector) addOwnLabels(operator instancetypes.Operator, keys []string, own map[string]string) {
	for _, key := range keys {
		if value, present := own[key]; present && s.set {
			s.requirements = append(s.requirements, instancetypes.Requirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
}

func (s labelSelector) matches(labels map[string]string) bool {
	for _, r := range s.requirements {
		if value, present := labels[r.Key]; !r.Allows(value, present) {
			return false
		}
	}
	return s.set
}

func (s labelSelector) String() string {
	if len(s.requirements) == 0 {
		return lo.Ternary(s.set, "any pod", "no pod")
	}
	return strings.Join(lo.Uniq(lo.Map(s.requirements, func(r instancetypes.Requirement, _ int) string {
		if r.Operator == instancetypes.In && len(r.Values) == 1 {
			return r.Key + "=" + r.Values[0]
		}
		return r.String()
	})), ",")
}

// podSelector selects pods by namespace and labels.
type podSelector struct {
	pods       labelSelector
	namespaces []string
	// byNamespaceLabels adds to namespaces.
	byNamespaceLabels labelSelector
}

func readAffinitySelector(term *corev1.PodAffinityTerm, namespace string, own map[string]string) (s podSelector, err error) {
	if s.pods, err = readLabelSelector(term.LabelSelector); err != nil {
		return s, err
	}
	s.pods.addOwnLabels(instancetypes.In, term.MatchLabelKeys, own)
	s.pods.addOwnLabels(instancetypes.NotIn, term.MismatchLabelKeys, own)
	if s.namespaces = term.Namespaces; len(s.namespaces) == 0 && term.NamespaceSelector == nil {
		s.namespaces = []string{namespace}
	}
	s.byNamespaceLabels, err = readLabelSelector(term.NamespaceSelector)
	return s, err
}

func (s signature) podSelector(selector podSelector) signature {
	s = s.texts(selector.namespaces)
	for _, part := range [...]labelSelector{selector.pods, selector.byNamespaceLabels} {
		s = s.flag(part.set).number(int64(len(part.requirements)))
		for _, r := range part.requirements {
			s = s.requirement(r)
		}
	}
	return s
}

// ruleList is a set of rules, sorted by ID. Equal lists are one pointer.
type ruleList []*rule

// ruleIndex finds the rules that select a pod, without trying every rule.
type ruleIndex struct {
	namespaceLabels map[string]map[string]string
	// keys holds every pod label that a selector reads.
	keys []string
	// anchored files each rule under a label that the pods it selects must have.
	anchored   map[[2]string][]*rule
	unanchored []*rule

	byLabels, lists map[string]*ruleList
	key             signature
}

func newRuleIndex(namespaces []*corev1.Namespace) *ruleIndex {
	index := &ruleIndex{
		namespaceLabels: map[string]map[string]string{}, anchored: map[[2]string][]*rule{},
		byLabels: map[string]*ruleList{}, lists: map[string]*ruleList{},
	}
	for _, namespace := range namespaces {
		index.namespaceLabels[namespace.Name] = lo.Assign(namespace.Labels, map[string]string{corev1.LabelMetadataName: namespace.Name})
	}
	return index
}

func (index *ruleIndex) add(r *rule) {
	var anchor *instancetypes.Requirement
	crowd := func(anchor *instancetypes.Requirement) int {
		return len(index.anchored[[2]string{anchor.Key, anchor.Values[0]}])
	}
	for _, selector := range r.selectors {
		for i, requirement := range selector.pods.requirements {
			if at, known := slices.BinarySearch(index.keys, requirement.Key); !known {
				index.keys = slices.Insert(index.keys, at, requirement.Key)
			}
			if requirement.Operator == instancetypes.In && (anchor == nil || crowd(&requirement) < crowd(anchor)) {
				anchor = &selector.pods.requirements[i]
			}
		}
	}
	if anchor == nil {
		index.unanchored = append(index.unanchored, r)
		return
	}
	for _, value := range anchor.Values {
		label := [2]string{anchor.Key, value}
		index.anchored[label] = append(index.anchored[label], r)
	}
}

// selecting returns the rules that select a pod, or nil. All rules must have been added.
func (index *ruleIndex) selecting(namespace string, labels map[string]string) *ruleList {
	if len(index.anchored) == 0 && len(index.unanchored) == 0 {
		return nil
	}
	keys := index.keys
	if len(keys) > 4*len(labels) {
		keys = slices.Sorted(maps.Keys(labels))
	}
	index.key = index.key[:0].text(namespace)
	for _, key := range keys {
		if value, present := labels[key]; present {
			index.key = index.key.text(key).text(value)
		}
	}
	return interned(index.byLabels, index.key, func() *ruleList {
		candidates := slices.Clone(index.unanchored)
		for _, key := range keys {
			candidates = append(candidates, index.anchored[[2]string{key, labels[key]}]...)
		}
		list := ruleList(slices.DeleteFunc(candidates, func(r *rule) bool { return !index.selects(r, namespace, labels) }))
		if len(list) == 0 {
			return nil
		}
		slices.SortFunc(list, func(a, b *rule) int { return a.id - b.id })
		list = slices.Compact(list)
		index.key = index.key[:0]
		for _, r := range list {
			index.key = index.key.number(int64(r.id))
		}
		return interned(index.lists, index.key, func() *ruleList { return &list })
	})
}

func (index *ruleIndex) selects(r *rule, namespace string, labels map[string]string) bool {
	return lo.EveryBy(r.selectors, func(s podSelector) bool {
		return s.pods.matches(labels) && (slices.Contains(s.namespaces, namespace) || s.byNamespaceLabels.matches(index.labelsOf(namespace)))
	})
}

func (index *ruleIndex) labelsOf(namespace string) map[string]string {
	if index.namespaceLabels[namespace] == nil {
		index.namespaceLabels[namespace] = map[string]string{corev1.LabelMetadataName: namespace}
	}
	return index.namespaceLabels[namespace]
}
