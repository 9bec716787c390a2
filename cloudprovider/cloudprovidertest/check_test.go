package cloudprovidertest_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/cloudprovider/cloudprovidertest"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/instancetypes"
)

type (
	request = cloudprovider.LaunchRequest
	result  = cloudprovider.LaunchResult
)

func someTypes(t *testing.T, names ...string) []instancetypes.InstanceType {
	t.Helper()
	catalog, err := instancetypes.Snapshot("us-east-1")
	require.NoError(t, err)
	catalog.Hardware = slices.DeleteFunc(catalog.Hardware, func(h instancetypes.Hardware) bool { return !slices.Contains(names, h.Name) })
	types, err := catalog.Resolve(instancetypes.Settings{})
	require.NoError(t, err)
	return types
}

// soundSubject has a listing that lags, and every optional field.
func soundSubject(t *testing.T, types []instancetypes.InstanceType) (*fake.Cloud, cloudprovidertest.Subject) {
	t.Helper()
	var seconds atomic.Int64
	cloud, err := fake.NewCloud(fake.Options{
		InstanceTypes: map[string][]instancetypes.InstanceType{"default": types},
		Now:           func() time.Time { return time.Unix(1e9+seconds.Load(), 0) },
	})
	require.NoError(t, err)
	heal := func() {
		cloud.Heal()
		cloud.LagListing(3 * time.Second)
	}
	heal()
	return cloud, cloudprovidertest.Subject{
		Provider: cloud, InstanceTypes: cloud, NodeClass: "default", Wait: func() { seconds.Add(1) },
		Restart:     func() (cloudprovider.CloudProvider, error) { return cloud, nil },
		LoseReplies: func() { cloud.LoseReply(fake.Launch) }, NoCapacity: cloud.NoCapacity, LimitCapacity: cloud.LimitCapacity, Heal: heal,
		Interruptions: cloud, Interrupt: cloud.Interrupt,
	}
}

func TestFakeKeepsTheContract(t *testing.T) {
	oneOffering := someTypes(t, "m5.large")
	oneOffering[0].Offerings = oneOffering[0].Offerings[:1]
	for name, types := range map[string][]instancetypes.InstanceType{
		"two architectures": someTypes(t, "m5.large", "c5.large", "c6g.large"),
		"one type":          someTypes(t, "m5.large"),
		"one offering":      oneOffering,
	} {
		t.Run(name, func(t *testing.T) {
			cloud, subject := soundSubject(t, types)
			cloud.Reserve("m5.large", "us-east-1a", 1)
			require.NoError(t, cloudprovidertest.Check(t.Context(), subject))
			assert.Empty(t, cloud.Machines())
		})
	}
}

// broken is the fake with some methods replaced.
type broken struct {
	*fake.Cloud
	launch      func(context.Context, request) (result, error)
	list        func(context.Context, cloudprovider.Owner) ([]cloudprovider.Instance, error)
	terminate   func(context.Context, cloudprovider.Owner, []string) error
	acknowledge func(context.Context, []cloudprovider.Interruption) error
}

func (b *broken) Launch(ctx context.Context, r request) (result, error) { return b.launch(ctx, r) }

func (b *broken) List(ctx context.Context, o cloudprovider.Owner) ([]cloudprovider.Instance, error) {
	return b.list(ctx, o)
}

func (b *broken) Terminate(ctx context.Context, o cloudprovider.Owner, ids []string) error {
	return b.terminate(ctx, o, ids)
}

func (b *broken) Acknowledge(ctx context.Context, handled []cloudprovider.Interruption) error {
	return b.acknowledge(ctx, handled)
}

// editResults spoils what Launch returns.
func editResults(edit func(*result)) func(*broken, *cloudprovidertest.Subject) {
	return func(b *broken, _ *cloudprovidertest.Subject) {
		b.launch = func(ctx context.Context, r request) (result, error) {
			got, err := b.Cloud.Launch(ctx, r)
			edit(&got)
			return got, err
		}
	}
}

func editInstances(edit func(*cloudprovider.Instance)) func(*broken, *cloudprovidertest.Subject) {
	return editResults(func(r *result) {
		for i := range r.Instances {
			edit(&r.Instances[i])
		}
	})
}

// rekey launches under another key, and hides that it did.
func rekey(b *broken, keyOf func(request) cloudprovider.LaunchKey) {
	var keys sync.Map
	restore := func(instances []cloudprovider.Instance) {
		for i := range instances {
			key, _ := keys.Load(instances[i].Key)
			instances[i].Key, _ = key.(cloudprovider.LaunchKey)
		}
	}
	b.launch = func(ctx context.Context, r request) (result, error) {
		if err := r.Validate(); err != nil {
			return result{}, err
		}
		key := keyOf(r)
		keys.Store(key, r.Key)
		r.Key = key
		got, err := b.Cloud.Launch(ctx, r)
		restore(got.Instances)
		return got, err
	}
	b.list = func(ctx context.Context, o cloudprovider.Owner) ([]cloudprovider.Instance, error) {
		listed, err := b.Cloud.List(ctx, o)
		restore(listed)
		return listed, err
	}
}

type flaw struct {
	name, want string
	apply      func(*broken, *cloudprovidertest.Subject)
}

func keyFlaws() []flaw {
	return []flaw{
		{"ignores keys", "a resend starts nothing more: the key first gave", func(b *broken, _ *cloudprovidertest.Subject) {
			rekey(b, func(request) cloudprovider.LaunchKey { return cloudprovider.LaunchKey(rand.Text()) })
		}},
		{"cuts keys short", "a new key starts new instances", func(b *broken, _ *cloudprovidertest.Subject) {
			rekey(b, func(r request) cloudprovider.LaunchKey { return r.Key[:min(len(r.Key), 64)] })
		}},
		{"keeps keys in memory", "a restart forgets nothing", func(b *broken, s *cloudprovidertest.Subject) {
			var life atomic.Int64
			rekey(b, func(r request) cloudprovider.LaunchKey {
				return cloudprovider.LaunchKey(fmt.Sprint(r.Key[max(len(r.Key)-26, 0):], life.Load()))
			})
			s.Restart = func() (cloudprovider.CloudProvider, error) { life.Add(1); return b, nil }
		}},
		{"leaks an instance on a resend", "a resend starts nothing more: after 600 waits: a call of List gives", func(b *broken, _ *cloudprovidertest.Subject) {
			b.launch = func(ctx context.Context, r request) (result, error) {
				if extra := r; r.Resend {
					extra.Key += "-again"
					_, _ = b.Cloud.Launch(ctx, extra)
				}
				return b.Cloud.Launch(ctx, r)
			}
		}},
		{"calls a lost reply final", "a lost reply is not final", func(b *broken, _ *cloudprovidertest.Subject) {
			b.launch = func(ctx context.Context, r request) (result, error) {
				got, err := b.Cloud.Launch(ctx, r)
				if err != nil {
					err = &cloudprovider.Failure{Kind: cloudprovider.ErrConfiguration, Cause: err}
				}
				return got, err
			}
		}},
		{"hides the context's error", "a cancelled launch can be sent again", func(b *broken, _ *cloudprovidertest.Subject) {
			b.launch = func(ctx context.Context, r request) (result, error) {
				if ctx.Err() != nil {
					return result{}, errors.New("gave up")
				}
				return b.Cloud.Launch(ctx, r)
			}
		}},
		{"accepts bad labels", "an invalid request starts nothing: a request with a bad label", func(b *broken, _ *cloudprovidertest.Subject) {
			b.launch = func(ctx context.Context, r request) (result, error) {
				r.Labels = nil
				return b.Cloud.Launch(ctx, r)
			}
		}},
		{"changes the request", "changed the caller's request", func(b *broken, _ *cloudprovidertest.Subject) {
			b.launch = func(ctx context.Context, r request) (result, error) {
				if r.Count == 2 && len(b.Calls(fake.Launch)) == 0 {
					r.Labels["mine"] = "now"
				}
				return b.Cloud.Launch(ctx, r)
			}
		}},
	}
}

func resultFlaws() []flaw {
	return []flaw{
		{"drops notes", "its notes are not the request's", editInstances(func(i *cloudprovider.Instance) { delete(i.Notes, "awkward") })},
		{"drops the pool", "is not the request's", editInstances(func(i *cloudprovider.Instance) { i.Pool = "" })},
		{"picks its own zone", "is not an offering of the request", editInstances(func(i *cloudprovider.Instance) { i.Zone = "us-east-1a" })},
		{"reports one architecture", "its architecture", editInstances(func(i *cloudprovider.Instance) { i.Architecture = instancetypes.AMD64 })},
		{"has no launch time", "LaunchedAt is empty", editInstances(func(i *cloudprovider.Instance) { i.LaunchedAt = time.Time{} })},
		{"launches drifted nodes", "has already drifted", editInstances(func(i *cloudprovider.Instance) { i.Revision[instancetypes.AspectImage] = "old" })},
		{"revives the dead", "does not report", editInstances(func(i *cloudprovider.Instance) { i.State = cloudprovider.StateRunning })},
		{"explains no shortfall", "and no failure", editResults(func(r *result) { r.Failures = nil })},
		{"reports too many", "for a Count of", editResults(func(r *result) { r.Instances = append(r.Instances, r.Instances...) })},
		{"gives no scope", "ErrNoCapacity with a scope", editResults(func(r *result) {
			for _, failure := range r.Failures {
				failure.Scope = nil
			}
		})},
		{"gives the wrong scope", "covers none of the request's offerings", editResults(func(r *result) {
			for _, failure := range r.Failures {
				failure.Scope = &cloudprovider.Scope{CapacityType: instancetypes.Spot}
			}
		})},
		{"ignores the minimum", "no zone had room for the minimum", func(b *broken, _ *cloudprovidertest.Subject) {
			b.launch = func(ctx context.Context, r request) (result, error) {
				r.MinCount = 0
				return b.Cloud.Launch(ctx, r)
			}
		}},
		{"tries only the first type", "a launch falls back among its alternatives", func(b *broken, _ *cloudprovidertest.Subject) {
			b.launch = func(ctx context.Context, r request) (result, error) {
				r.Alternatives = r.Alternatives[:min(len(r.Alternatives), 1)]
				return b.Cloud.Launch(ctx, r)
			}
		}},
	}
}

func ownershipFlaws() []flaw {
	return []flaw{
		{"lists everybody's", "owners are kept apart", func(b *broken, _ *cloudprovidertest.Subject) {
			b.list = func(context.Context, cloudprovider.Owner) (all []cloudprovider.Instance, _ error) {
				for _, machine := range b.Machines() {
					all = append(all, machine.Instance)
				}
				return all, nil
			}
		}},
		{"terminates anybody's", "with ErrNotOwned", func(b *broken, _ *cloudprovidertest.Subject) {
			b.terminate = func(_ context.Context, _ cloudprovider.Owner, ids []string) error {
				for _, id := range ids {
					_ = b.Reclaim(id)
				}
				return nil
			}
		}},
		{"stops at a bad ID", "one bad ID does not stop Terminate", func(b *broken, _ *cloudprovidertest.Subject) {
			b.terminate = func(ctx context.Context, o cloudprovider.Owner, ids []string) error {
				for _, id := range ids {
					if err := b.Cloud.Terminate(ctx, o, []string{id}); err != nil {
						return fmt.Errorf("first failure: %w", err)
					}
				}
				return nil
			}
		}},
		{"minds a second Terminate", "Terminate is idempotent", func(b *broken, _ *cloudprovidertest.Subject) {
			b.terminate = func(ctx context.Context, o cloudprovider.Owner, ids []string) error {
				if len(ids) == 1 && !slices.ContainsFunc(b.Machines(), func(m fake.Machine) bool { return m.Instance.ProviderID == ids[0] }) {
					return errors.New("not found")
				}
				return b.Cloud.Terminate(ctx, o, ids)
			}
		}},
		{"ignores Acknowledge", "keeps coming after it is acknowledged", func(b *broken, _ *cloudprovidertest.Subject) {
			b.acknowledge = func(context.Context, []cloudprovider.Interruption) error { return nil }
		}},
	}
}

func TestBrokenProvidersFail(t *testing.T) {
	types := someTypes(t, "m5.large", "c5.large", "c6g.large")
	for _, flaw := range slices.Concat(keyFlaws(), resultFlaws(), ownershipFlaws()) {
		t.Run(flaw.name, func(t *testing.T) {
			cloud, subject := soundSubject(t, types)
			provider := &broken{cloud, cloud.Launch, cloud.List, cloud.Terminate, cloud.Acknowledge}
			subject.Provider, subject.Interruptions = provider, provider
			subject.Restart = func() (cloudprovider.CloudProvider, error) { return provider, nil }
			flaw.apply(provider, &subject)
			assert.ErrorContains(t, cloudprovidertest.Check(t.Context(), subject), flaw.want)
		})
	}
}

type fixedTypes []instancetypes.InstanceType

func (f fixedTypes) InstanceTypes(context.Context, string) ([]instancetypes.InstanceType, error) {
	return f, nil
}

func TestBrokenInstanceTypesFail(t *testing.T) {
	for want, spoil := range map[string]func([]instancetypes.InstanceType){
		"sort them by name": slices.Reverse[[]instancetypes.InstanceType],
		"needs the labels":  func(all []instancetypes.InstanceType) { delete(all[0].Labels, corev1.LabelArchStable) },
		"allocatable cpu":   func(all []instancetypes.InstanceType) { all[0].Capacity = nil },
		"an offering needs": func(all []instancetypes.InstanceType) { all[0].Offerings[0].Zone = "" },
		"no on-demand offering": func(all []instancetypes.InstanceType) {
			all[0].Offerings, all[1].Exclusion = nil, &instancetypes.Exclusion{}
		},
	} {
		types := someTypes(t, "m5.large", "c6g.large")
		_, subject := soundSubject(t, types)
		spoil(types)
		subject.InstanceTypes = fixedTypes(types)
		assert.ErrorContains(t, cloudprovidertest.Check(t.Context(), subject), want)
	}
}

func TestIncompleteSubjects(t *testing.T) {
	for want, spoil := range map[string]func(*cloudprovidertest.Subject){
		"needs a Provider":      func(s *cloudprovidertest.Subject) { s.Provider = nil },
		"needs Heal":            func(s *cloudprovidertest.Subject) { s.Heal = nil },
		"both of Interruptions": func(s *cloudprovidertest.Subject) { s.Interrupt = nil },
		"unknown node class":    func(s *cloudprovidertest.Subject) { s.NodeClass = "other" },
		"restart: no": func(s *cloudprovidertest.Subject) {
			s.Restart = func() (cloudprovider.CloudProvider, error) { return nil, errors.New("no") }
		},
	} {
		_, subject := soundSubject(t, someTypes(t, "m5.large"))
		spoil(&subject)
		assert.ErrorContains(t, cloudprovidertest.Check(t.Context(), subject), want)
	}
}

func TestCancelledCheckLeavesNoInstance(t *testing.T) {
	cloud, subject := soundSubject(t, someTypes(t, "m5.large"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	subject.Wait = cancel
	require.ErrorIs(t, cloudprovidertest.Check(ctx, subject), context.Canceled)
	assert.NotEmpty(t, cloud.Calls(fake.Launch))
	assert.Empty(t, cloud.Machines())
}
