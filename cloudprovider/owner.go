package cloudprovider

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetpack/fleetpack/internal/nodelabels"
)

// LabelOwner is the node label and the instance tag that hold [Owner.ID].
// Nothing else proves that a node or an instance is ours.
const LabelOwner = nodelabels.Owner

// Owner names one installation of a provisioner in one cluster.
type Owner struct {
	Cluster string
	// Installation tells apart provisioners that share a cluster. It is a DNS
	// label, and empty means "default".
	Installation string
}

// Validate reports what is wrong with the owner.
func (o Owner) Validate() error {
	if o.Cluster == "" {
		return errors.New("owner: Cluster is empty")
	}
	if faults := validation.IsDNS1123Label(o.installation()); len(faults) > 0 {
		return fmt.Errorf("owner: Installation %q: %s", o.Installation, faults[0])
	}
	return nil
}

// ID returns "INSTALLATION.CLUSTER". Where that is not a valid label value, it
// returns the start of the installation's name, "_" and a hash of the whole.
func (o Owner) ID() string {
	id := o.installation() + "." + o.Cluster
	if len(validation.IsValidLabelValue(id)) == 0 {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s_%x", strings.TrimRight(fmt.Sprintf("%.30s", o.installation()), "-"), sum[:16])
}

func (o Owner) installation() string {
	if o.Installation == "" {
		return "default"
	}
	return o.Installation
}
