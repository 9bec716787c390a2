package fakeaws

import (
	"cmp"
	"encoding/base64"
	"maps"
	"slices"
	"sort"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const maxFilterValues = 200

// listing describes one kind of thing that a Describe call pages and filters.
type listing[Item any] struct {
	// items are sorted by key.
	items []Item
	key   func(Item) string
	// attributes has the value that each filter reads, by the filter's name.
	attributes map[string]func(Item) string
	// tags is nil for things that have none.
	tags func(Item) []ec2types.Tag
	// visible, when set, hides the items for which it is false.
	visible func(Item) bool

	// notFound is the code of the error for an ID that names no item.
	notFound string
	// MaxResults may be from minPage to maxPage. Without it a page has defaultPage
	// items, or all of them if that is zero.
	minPage, maxPage, defaultPage int
}

// selection is the part of a Describe request that they all share.
type selection struct {
	ids        []string
	filters    []ec2types.Filter
	maxResults *int32
	nextToken  *string
}

// page returns the next items that the request selects, and the token for the
// rest. A token names the first item not returned, so that changes between pages
// neither repeat nor skip an item.
func (l listing[Item]) page(a *Account, x *exchange, s selection) (items []Item, next *string, err error) {
	matches, err := l.matcher(s)
	if err != nil {
		return nil, nil, err
	}
	size := int(aws.ToInt32(s.maxResults))
	if s.maxResults != nil && (size < l.minPage || size > l.maxPage) {
		return nil, nil, invalidValue("Value (%d) for parameter maxResults is invalid. Expecting a value from %d to %d.", size, l.minPage, l.maxPage)
	}
	size = cmp.Or(size, l.defaultPage, len(l.items))
	if a.pageSize > 0 {
		size = min(size, a.pageSize)
	}
	start := 0
	if token := aws.ToString(s.nextToken); token != "" {
		text, err := base64.RawURLEncoding.DecodeString(token)
		key, ours := strings.CutPrefix(string(text), string(x.Action)+" ")
		if err != nil || !ours {
			return nil, nil, refusal("InvalidPaginationToken", "The pagination token %q is not valid", token)
		}
		start = l.search(key)
	}
	for _, item := range l.items[start:] {
		if !matches(item) {
			continue
		}
		if len(items) == size {
			return items, aws.String(base64.RawURLEncoding.EncodeToString([]byte(string(x.Action) + " " + l.key(item)))), nil
		}
		items = append(items, item)
	}
	return items, nil, nil
}

func (l listing[Item]) search(key string) int {
	return sort.Search(len(l.items), func(i int) bool { return l.key(l.items[i]) >= key })
}

func (l listing[Item]) matcher(s selection) (func(Item) bool, error) {
	var conditions []func(Item) bool
	if l.visible != nil {
		conditions = append(conditions, l.visible)
	}
	for _, id := range s.ids {
		if i := l.search(id); i == len(l.items) || l.key(l.items[i]) != id {
			return nil, refusal(l.notFound, "'%s' does not exist", id)
		}
	}
	if len(s.ids) > 0 {
		conditions = append(conditions, func(item Item) bool { return slices.Contains(s.ids, l.key(item)) })
	}
	values := 0
	for _, filter := range s.filters {
		condition := l.condition(aws.ToString(filter.Name), filter.Values)
		if condition == nil || len(filter.Values) == 0 {
			return nil, invalidValue("The filter '%s' is invalid", aws.ToString(filter.Name))
		}
		conditions, values = append(conditions, condition), values+len(filter.Values)
	}
	if values > maxFilterValues {
		return nil, refusal("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxFilterValues)
	}
	return func(item Item) bool {
		return !slices.ContainsFunc(conditions, func(holds func(Item) bool) bool { return !holds(item) })
	}, nil
}

// condition returns nil for a filter that the items do not have.
func (l listing[Item]) condition(name string, patterns []string) func(Item) bool {
	matches := func(value string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return matchWildcards(pattern, value) })
	}
	if attribute := l.attributes[name]; attribute != nil {
		return func(item Item) bool { return matches(attribute(item)) }
	}
	key, byValue := strings.CutPrefix(name, "tag:")
	if l.tags == nil || !byValue && name != "tag-key" {
		return nil
	}
	return func(item Item) bool {
		return slices.ContainsFunc(l.tags(item), func(t ec2types.Tag) bool {
			if byValue {
				return aws.ToString(t.Key) == key && matches(aws.ToString(t.Value))
			}
			return matches(aws.ToString(t.Key))
		})
	}
}

func isLiteral(pattern string) bool { return !strings.ContainsAny(pattern, `*?\`) }

// matchWildcards reads * as any text and ? as any one character, unless a
// backslash comes before them.
func matchWildcards(pattern, value string) bool {
	if isLiteral(pattern) {
		return pattern == value
	}
	text, symbols := []rune(value), []rune(pattern)
	// reached[n] says that the pattern so far can match the first n characters.
	reached := make([]bool, len(text)+1)
	reached[0] = true
	for i := 0; i < len(symbols); i++ {
		if symbols[i] == '*' {
			for n := range text {
				reached[n+1] = reached[n+1] || reached[n]
			}
			continue
		}
		anyOne := symbols[i] == '?'
		if symbols[i] == '\\' && i+1 < len(symbols) {
			i++
		}
		for n := len(text); n > 0; n-- {
			reached[n] = reached[n-1] && (anyOne || text[n-1] == symbols[i])
		}
		reached[0] = false
	}
	return reached[len(text)]
}

// sortedValues returns copies of a map's values, in the order of their keys.
func sortedValues[Value any](byKey map[string]*Value) []Value {
	values := make([]Value, 0, len(byKey))
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		values = append(values, *byKey[key])
	}
	return values
}

func texts[Text ~string](values []Text) []string {
	converted := make([]string, len(values))
	for i, value := range values {
		converted[i] = string(value)
	}
	return converted
}

// withFilter adds a filter for a request's parameter that works as one, if it is given.
func withFilter(filters []ec2types.Filter, name string, values ...string) []ec2types.Filter {
	if len(values) == 0 || values[0] == "" {
		return filters
	}
	return append(slices.Clone(filters), ec2types.Filter{Name: &name, Values: values})
}
