package fakeaws_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/samber/lo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fleetpack/fleetpack/fake/fakeaws"
)

func TestSDKRetriesGetPastFaults(t *testing.T) {
	for _, loopback := range []bool{false, true} {
		r := newRig(t, fakeaws.Options{})
		if loopback {
			server := httptest.NewServer(r.Account)
			t.Cleanup(server.Close)
			config := r.Config()
			config.BaseEndpoint, config.HTTPClient = &server.URL, server.Client()
			r.ec2 = ec2.NewFromConfig(config)
		}
		r.LoseRequest(fakeaws.CreateFleet, 1)
		r.LoseReply(fakeaws.CreateFleet, 2, 6, 7, 8)
		r.Throttle(fakeaws.CreateFleet, 4)
		for range 2 {
			ids, _ := r.launch(oneM5())
			assert.Len(t, ids, 1)
		}
		assert.Equal(t, "no reply", codeOf(r.ec2.CreateFleet(t.Context(), oneM5())))
		assert.Len(t, r.Machines(), 3)
		assert.Equal(t, []string{"true", "true", "false", "RequestLimitExceededfalse", "false", "true", "true", "true"},
			lo.Map(r.Calls(fakeaws.CreateFleet), func(c fakeaws.Call, _ int) string { return fmt.Sprint(c.ErrorCode, c.Lost) }))
	}
}

func TestUnsignedRequestIsRefused(t *testing.T) {
	reply := httptest.NewRecorder()
	newRig(t, fakeaws.Options{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, http.StatusForbidden, reply.Code)
	assert.Contains(t, reply.Body.String(), "<Code>MissingAuthenticationToken</Code>")
}

func TestEachServiceHasItsOwnErrors(t *testing.T) {
	r, ctx := newRig(t, fakeaws.Options{}), t.Context()
	name := aws.String("fake")
	for action, test := range map[fakeaws.Action]struct {
		call              func() string
		throttled, denied string
	}{
		fakeaws.DescribeSubnets: {func() string {
			return codeOf(r.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{DryRun: aws.Bool(true)}))
		}, "RequestLimitExceeded", "UnauthorizedOperation"},
		fakeaws.GetRole: {func() string {
			return codeOf(iam.NewFromConfig(r.Config()).GetRole(ctx, &iam.GetRoleInput{RoleName: name}))
		}, "Throttling", "AccessDenied"},
		fakeaws.GetParameters: {func() string {
			return codeOf(ssm.NewFromConfig(r.Config()).GetParameters(ctx, &ssm.GetParametersInput{Names: []string{"a"}}))
		}, "ThrottlingException", "AccessDeniedException"},
		fakeaws.DescribeCluster: {func() string {
			return codeOf(eks.NewFromConfig(r.Config()).DescribeCluster(ctx, &eks.DescribeClusterInput{Name: name}))
		}, "ThrottlingException", "AccessDeniedException"},
		fakeaws.GetQueueURL: {func() string {
			return codeOf(sqs.NewFromConfig(r.Config()).GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: name}))
		}, "RequestThrottled", "AccessDenied"},
	} {
		r.Throttle(action, 1, 2, 3)
		r.Deny(action, 4)
		r.Fail(action, "InternalError", 5)
		r.Fail(action, "Mine", 6)
		assert.Equal(t, []string{test.throttled, test.denied, "Mine"}, []string{test.call(), test.call(), test.call()}, action)
		assert.Len(t, r.Calls(action), 6, action)
	}

	r.Deny(fakeaws.CreateTags)
	assert.Empty(t, codeOf(r.ec2.CreateFleet(ctx, oneM5())))
	_, err := r.ec2.CreateFleet(ctx, tagged(oneM5(), "a", "b"))
	require.ErrorContains(t, err, "not authorized to perform: ec2:CreateTags")
}

func TestRateLimit(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	r.LimitRate(fakeaws.DescribeSubnets, 2, 1)
	call := func() string { return codeOf(r.ec2.DescribeSubnets(t.Context(), nil)) }
	assert.Equal(t, []string{"", "", "RequestLimitExceeded"}, []string{call(), call(), call()})
	r.advance(time.Second)
	assert.Equal(t, []string{"", "RequestLimitExceeded"}, []string{call(), call()})
}

func TestCancellingInOnCallLosesTheReply(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := newRig(t, fakeaws.Options{OnCall: func(call fakeaws.Call) {
		if call.Action == fakeaws.CreateFleet {
			cancel()
		}
	}})
	_, err := r.ec2.CreateFleet(ctx, oneM5())
	require.ErrorIs(t, err, context.Canceled)
	assert.Len(t, r.Machines(), 1)
}

// fill sets every exported field under a value, each to something different.
func fill(value reflect.Value, next *int64) {
	*next++
	switch value.Kind() {
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(value.Elem(), next)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 2, 2))
		fill(value.Index(0), next)
		fill(value.Index(1), next)
	case reflect.Struct:
		if value.Type() == reflect.TypeFor[time.Time]() {
			value.Set(reflect.ValueOf(time.Unix(*next, 0).UTC()))
		}
		for _, field := range value.Fields() {
			if field.CanSet() {
				fill(field, next)
			}
		}
	case reflect.String:
		value.SetString(fmt.Sprint("a&b= é", *next))
	case reflect.Bool:
		value.SetBool(true)
	case reflect.Float64:
		value.SetFloat(float64(*next) + 0.5)
	default:
		value.SetInt(*next)
	}
}

func TestEveryFieldOfARequestIsRecorded(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	fleet, template := &ec2.CreateFleetInput{}, &ec2.CreateLaunchTemplateInput{}
	fill(reflect.ValueOf(fleet).Elem(), new(int64))
	fill(reflect.ValueOf(template).Elem(), new(int64))
	assert.Equal(t, "DryRunOperation", codeOf(r.ec2.CreateFleet(t.Context(), fleet)))
	assert.Equal(t, "DryRunOperation", codeOf(r.ec2.CreateLaunchTemplate(t.Context(), template)))

	calls := r.Calls()
	assert.Equal(t, fleet, calls[len(calls)-2].Fleet)
	assert.Equal(t, template, calls[len(calls)-1].LaunchTemplate)
	assert.True(t, calls[len(calls)-1].DryRun)
}

// launchAndFind does what a provider does for each key, from many goroutines.
func launchAndFind(r *rig, launches int64) (found int64) {
	var next, total atomic.Int64
	var group sync.WaitGroup
	for range 16 {
		group.Go(func() {
			for n := next.Add(1); n <= launches; n = next.Add(1) {
				input := tagged(oneM5(), "owner", "me", "key", fmt.Sprint(n))
				input.ClientToken = aws.String(fmt.Sprint(n))
				for failed := true; failed; {
					failed = codeOf(r.ec2.CreateFleet(r.t.Context(), input)) != ""
				}
				out, err := r.ec2.DescribeInstances(r.t.Context(), &ec2.DescribeInstancesInput{
					Filters: append(filter("tag:owner", "me"), filter("tag:key", fmt.Sprint(n))...),
				})
				if err == nil {
					total.Add(int64(len(out.Reservations)))
				}
			}
		})
	}
	group.Wait()
	return total.Load()
}

func TestRandomFailuresNeverDuplicate(t *testing.T) {
	r := newRig(t, fakeaws.Options{})
	r.FailRandomly(3, 1.0/3, fakeaws.CreateFleet)
	assert.EqualValues(t, 500, launchAndFind(r, 500))
	assert.Len(t, r.Machines(), 500)
	calls := r.Calls(fakeaws.CreateFleet)
	assert.InDelta(t, 1.0/3, float64(len(calls)-500)/float64(len(calls)), 0.08)
}

func BenchmarkTenThousandLaunches(b *testing.B) {
	for b.Loop() {
		require.EqualValues(b, 10_000, launchAndFind(newRig(b, fakeaws.Options{}), 10_000))
	}
}
