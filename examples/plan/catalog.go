package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetpack/fleetpack/examples/plan/internal/words"
	"github.com/fleetpack/fleetpack/instancetypes"
)

// catalogFor takes the region from the nodes, unless a flag decides it.
func (r *result) catalogFor(o options, nodes []*corev1.Node) (*instancetypes.Catalog, error) {
	regions := lo.Uniq(lo.Compact(lo.Map(nodes, func(node *corev1.Node, _ int) string {
		return cmp.Or(node.Labels[corev1.LabelTopologyRegion], node.Labels[corev1.LabelFailureDomainBetaRegion])
	})))
	if o.catalog+o.region == "" && len(regions) == 1 {
		if catalog, err := instancetypes.Snapshot(regions[0]); err == nil {
			return catalog, nil
		}
	}
	catalog, err := loadCatalog(o.catalog, o.region)
	if err != nil {
		return nil, err
	}
	if others := lo.Without(regions, catalog.Region); len(others) > 0 && catalog.Region != "" {
		slices.Sort(others)
		r.warnf("the input has nodes in %s, but prices and zones are those of %s: see --region and --catalog", words.Some(others), catalog.Region)
	}
	return catalog, nil
}

func loadCatalog(folder, region string) (*instancetypes.Catalog, error) {
	if folder == "" {
		return instancetypes.Snapshot(cmp.Or(region, "us-east-1"))
	}
	catalog, err := instancetypes.ReadCatalog(os.DirFS(folder))
	if err != nil {
		return nil, fmt.Errorf("catalog %s: %w", folder, err)
	}
	if region != "" && catalog.Region != "" && region != catalog.Region {
		return nil, fmt.Errorf("--region is %s, but the catalog %s is for %s", region, folder, catalog.Region)
	}
	catalog.Region = cmp.Or(catalog.Region, region)
	return catalog, nil
}
