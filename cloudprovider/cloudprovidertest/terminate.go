package cloudprovidertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fleetpack/fleetpack/cloudprovider"
)

// launchListed launches, and waits until the cloud knows the instances.
func (t *trial) launchListed(ctx context.Context, request cloudprovider.LaunchRequest) ([]cloudprovider.Instance, error) {
	launched, err := t.launch(ctx, request)
	if err == nil {
		_, err = t.expectListed(ctx, request.Owner, launched)
	}
	return launched, err
}

func (t *trial) terminateTwice(ctx context.Context) error {
	request := t.request(2)
	launched, err := t.launchListed(ctx, request)
	if err != nil {
		return err
	}
	ended, kept := launched[:1], launched[1:]
	for _, ids := range [][]string{nil, providerIDs(ended), providerIDs(ended)} {
		if err := t.terminate(ctx, t.owner, ids); err != nil {
			return err
		}
	}
	if _, err := t.expectListed(ctx, t.owner, kept); err != nil {
		return err
	}
	err = t.eventually(ctx, func() (bool, error) {
		again, err := t.relaunch(ctx, request, launched)
		if err != nil {
			return false, err
		}
		if !slices.ContainsFunc(again, func(i cloudprovider.Instance) bool {
			return i.ProviderID == ended[0].ProviderID && i.State == cloudprovider.StateTerminated
		}) {
			return true, fmt.Errorf("a resend does not report %q as terminated", ended[0].ProviderID)
		}
		return false, nil
	})
	if err != nil {
		return err
	}
	return t.expectOnly(ctx, kept)
}

// terminateErrors returns every TerminateError in an error's tree.
func terminateErrors(err error) (all []*cloudprovider.TerminateError) {
	switch err := err.(type) { //nolint:errorlint // errors.As would stop at the first.
	case *cloudprovider.TerminateError:
		return []*cloudprovider.TerminateError{err}
	case interface{ Unwrap() error }:
		return terminateErrors(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, branch := range err.Unwrap() {
			all = append(all, terminateErrors(branch)...)
		}
	}
	return all
}

// terminateWith terminates the owner's instances together with one that is not
// to be terminated, and returns the error about that one, if any.
func (t *trial) terminateWith(ctx context.Context, other string, own []cloudprovider.Instance) (about *cloudprovider.TerminateError, err error) {
	err = t.eventually(ctx, func() (bool, error) {
		err := t.provider.Terminate(ctx, t.owner, append([]string{other}, providerIDs(own)...))
		failures := terminateErrors(err)
		switch {
		case err == nil:
			return false, nil
		case len(failures) != 1 || failures[0].ProviderID != other:
			return true, fmt.Errorf("the error should hold one TerminateError, for %q: %w", other, err)
		}
		about = failures[0]
		return false, nil
	})
	if err == nil {
		_, err = t.expectListed(ctx, t.owner, nil)
	}
	return about, err
}

func (t *trial) terminateBadID(ctx context.Context) error {
	launched, err := t.launchListed(ctx, t.request(2))
	if err == nil {
		_, err = t.terminateWith(ctx, "not a provider ID", launched)
	}
	return err
}

func (t *trial) owners(ctx context.Context) error {
	request := t.request(1)
	own, err := t.launchListed(ctx, request)
	if err != nil {
		return err
	}
	// The same key under another owner is another launch.
	request.Owner = t.stranger
	foreign, err := t.launchListed(ctx, request)
	if err != nil {
		return err
	}
	if _, err := t.expectListed(ctx, t.owner, own); err != nil {
		return err
	}
	err = t.eventually(ctx, func() (bool, error) {
		about, err := t.terminateWith(ctx, foreign[0].ProviderID, own)
		if err == nil && (about == nil || !errors.Is(about, cloudprovider.ErrNotOwned)) {
			return about != nil, errors.New("terminating another owner's instance should give a TerminateError with ErrNotOwned")
		}
		return false, err
	})
	if err == nil {
		_, err = t.expectListed(ctx, t.stranger, foreign)
	}
	return err
}
