package fakeaws

import (
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	maxTags          = 50
	maxTagKeyRunes   = 128
	maxTagValueRunes = 256
)

type tag struct{ key, value string }

// tagsByResource holds the tags that a request gives to each type of resource.
type tagsByResource map[ec2types.ResourceType]map[string]string

// readTags checks the tags of a request that may tag the allowed types of resource.
func readTags(specifications []ec2types.TagSpecification, allowed ...ec2types.ResourceType) (tagsByResource, error) {
	all := tagsByResource{}
	for _, specification := range specifications {
		resource := specification.ResourceType
		switch {
		case !slices.Contains(allowed, resource):
			return nil, invalidValue("'%s' is not a valid taggable resource type for this operation.", resource)
		case all[resource] != nil:
			return nil, invalidValue("The same resource type may not be specified more than once in tag specifications")
		case len(specification.Tags) == 0:
			return nil, invalidValue("Tag specification must have at least one tag")
		case len(specification.Tags) > maxTags:
			return nil, tooManyTags()
		}
		all[resource] = map[string]string{}
		for _, t := range specification.Tags {
			key, value := aws.ToString(t.Key), aws.ToString(t.Value)
			if _, repeated := all[resource][key]; repeated {
				return nil, invalidValue("Duplicate tag key '%s' specified.", key)
			}
			if err := checkTag(key, value); err != nil {
				return nil, err
			}
			all[resource][key] = value
		}
	}
	return all, nil
}

func checkTag(key, value string) error {
	switch {
	case key == "" || utf8.RuneCountInString(key) > maxTagKeyRunes:
		return invalidValue("Tag key '%s' must have from 1 to %d characters", key, maxTagKeyRunes)
	case utf8.RuneCountInString(value) > maxTagValueRunes:
		return invalidValue("The value of tag '%s' exceeds the maximum length of %d characters", key, maxTagValueRunes)
	case strings.HasPrefix(strings.ToLower(key), "aws:"):
		return invalidValue("Tag keys starting with 'aws:' are reserved for internal use")
	}
	return nil
}

func tooManyTags() *apiError {
	return refusal("TagLimitExceeded", "The maximum number of tags for a resource is %d", maxTags)
}

func tagList(tags map[string]string) []ec2types.Tag {
	var list []ec2types.Tag
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, ec2types.Tag{Key: aws.String(key), Value: aws.String(tags[key])})
	}
	return list
}

func tagMap(list []ec2types.Tag) map[string]string {
	tags := make(map[string]string, len(list))
	for _, t := range list {
		tags[aws.ToString(t.Key)] = aws.ToString(t.Value)
	}
	return tags
}
