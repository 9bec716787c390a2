package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fleetpack/fleetpack/amis"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/packing"
	"github.com/fleetpack/fleetpack/provisioning/manifests"
)

// source makes a workload's input when its turn comes, so that only one is in memory.
type source struct {
	name  string
	input func(*instancetypes.Catalog) (packing.Input, error)
}

func (c config) sources(warnings io.Writer) ([]source, error) {
	names := c.workloads
	if names == "" && len(c.files) == 0 {
		names = workloadNames()
	}
	var sources []source
	all := workloads()
	for name := range strings.FieldsFuncSeq(names, func(r rune) bool { return r == ',' }) {
		i := slices.IndexFunc(all, func(w workload) bool { return w.name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown workload %q: use %s", name, workloadNames())
		}
		sources = append(sources, seeded(all[i], rand.NewPCG(c.seed, uint64(i))))
	}
	if len(c.files) > 0 {
		sources = append(sources, fromManifests(c.files, warnings))
	}
	return sources, nil
}

// seededZones is the number of zones in which the seeded clusters have subnets.
const seededZones = 3

func seeded(w workload, seed rand.Source) source {
	return source{w.name, func(catalog *instancetypes.Catalog) (packing.Input, error) {
		types, err := catalog.Resolve(instancetypes.Settings{Zones: firstZones(catalog)})
		input := w.generate(seed)
		input.InstanceTypes = map[string][]instancetypes.InstanceType{nodeClass: types}
		return input, err
	}}
}

func firstZones(catalog *instancetypes.Catalog) []string {
	var zones []string
	for _, h := range catalog.Hardware {
		for _, o := range h.Offerings {
			if !slices.Contains(zones, o.Zone) {
				zones = append(zones, o.Zone)
			}
		}
	}
	slices.Sort(zones)
	return zones[:min(len(zones), seededZones)]
}

func fromManifests(paths []string, warnings io.Writer) source {
	return source{filepath.Base(paths[0]), func(catalog *instancetypes.Catalog) (packing.Input, error) {
		var files []manifests.Source
		for _, path := range paths {
			files = append(files, manifests.Path(path))
		}
		set, err := manifests.Load(files...)
		if err != nil {
			return packing.Input{}, err
		}
		for _, warning := range set.Warnings {
			fmt.Fprintln(warnings, "warning:", warning)
		}
		input := packing.Input{Cluster: set.Cluster, Pools: set.Pools, InstanceTypes: map[string][]instancetypes.InstanceType{}}
		provider, err := amis.NewOfflineProvider(catalog, set.NodeClasses, amis.OfflineOptions{})
		if err != nil {
			return packing.Input{}, err
		}
		for _, class := range set.NodeClasses {
			if input.InstanceTypes[class.Name], err = provider.InstanceTypes(context.Background(), class.Name); err != nil {
				return packing.Input{}, err
			}
		}
		return input, nil
	}}
}
