// Command gensnapshot writes the data that instancetypes.Snapshot embeds.
//
// It reads hardware and zones from an EC2 API, and takes prices, bandwidths and
// VPC limits from the tables of two Go modules. From internal/tools:
//
//	moto_server -H 127.0.0.1 -p 5000 &
//	go run ./gensnapshot -endpoint http://127.0.0.1:5000 -source "moto 5.1.22"
//
// It sends dummy credentials, and so never reads a real account.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/aws/amazon-vpc-resource-controller-k8s/pkg/aws/vpc"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"

	"github.com/fleetpack/fleetpack/internal/snapshot"
)

// maxBytes keeps the library small for every program that imports it.
const maxBytes = 400_000

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "gensnapshot:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("gensnapshot", flag.ExitOnError)
	endpoint := flags.String("endpoint", "", "`URL` of the EC2 API, such as a moto server")
	source := flags.String("source", "", "`name` and version of what serves the endpoint, for the credits")
	dir := flags.String("o", filepath.Join("..", "snapshot"), "`folder` to write to")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *endpoint == "" || *source == "" || flags.NArg() > 0 {
		return errors.New("usage: gensnapshot -endpoint URL -source NAME [-o FOLDER]")
	}
	catalog, err := readCatalog(ctx, *endpoint, pricing.InitialOnDemandPricesAWS[snapshot.PricedRegion])
	if err != nil {
		return err
	}
	catalog.Sources = []string{
		"hardware and zones: " + *source + ", read on " + time.Now().UTC().Format(time.DateOnly),
		"prices and documented bandwidths: " + moduleVersion("github.com/aws/karpenter-provider-aws"),
		"VPC limits: " + moduleVersion("github.com/aws/amazon-vpc-resource-controller-k8s"),
	}
	limits := snapshot.Limits{VPC: vpcLimits(), NetworkMbps: documentedBandwidths(catalog)}
	size, err := write(*dir, catalog, limits)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%d types, %d regions, %d VPC limits, %d bytes\n", len(catalog.Types), len(catalog.Regions), len(limits.VPC), size)
	return err
}

func documentedBandwidths(catalog *storedCatalog) map[string]int {
	differing := map[string]int{}
	for _, t := range catalog.Types {
		if mbps := int(instancetype.InstanceTypeBandwidthMegabits[t.Hardware.Name]); mbps != t.Hardware.Network.BaselineMbps {
			differing[t.Hardware.Name] = mbps
		}
	}
	return differing
}

func vpcLimits() map[string]snapshot.Limit {
	limits := map[string]snapshot.Limit{}
	for name, row := range vpc.Limits {
		limit := snapshot.Limit{IPv4PerInterface: row.IPv4PerInterface}
		if row.IsTrunkingCompatible {
			limit.BranchInterfaces = row.BranchInterface
		}
		limits[name] = limit
	}
	return limits
}

func write(dir string, catalog *storedCatalog, limits snapshot.Limits) (size int, err error) {
	catalogData, catalogErr := snapshot.Encode(catalog)
	limitsData, limitsErr := snapshot.Encode(limits)
	if err := errors.Join(catalogErr, limitsErr); err != nil {
		return 0, err
	}
	if size = len(catalogData) + len(limitsData); size > maxBytes {
		return 0, fmt.Errorf("the snapshot has %d bytes, and the limit is %d", size, maxBytes)
	}
	return size, errors.Join(
		os.WriteFile(filepath.Join(dir, snapshot.CatalogFile), catalogData, 0o644),
		os.WriteFile(filepath.Join(dir, snapshot.LimitsFile), limitsData, 0o644),
	)
}

func moduleVersion(path string) string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == path {
				return path + " " + module.Version
			}
		}
	}
	return path
}
