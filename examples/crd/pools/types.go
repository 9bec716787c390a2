// +groupName=nodes.example.com
// +versionName=v1

// Package pools defines the custom resources Pool and NodeClass, and runs an operator by them.
package pools

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.20.1 object crd paths=. output:crd:dir=../deploy

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetpack/fleetpack/provisioning/specs"
)

// AddToScheme registers the resources.
func AddToScheme(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: "nodes.example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Pool{}, &PoolList{}, &NodeClass{}, &NodeClassList{})
	metav1.AddToGroupVersion(scheme, version)
}

// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=.status.nodes
// +kubebuilder:printcolumn:name=Bill,type=string,JSONPath=.status.bill
// +kubebuilder:printcolumn:name=Fault,type=string,JSONPath=.status.fault

// Pool says what kind of nodes may be launched. Deleting it gives its nodes back,
// but not while there is no pool at all, which is likelier a mistake.
type Pool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   specs.Pool `json:"spec"`
	Status PoolStatus `json:"status,omitempty,omitzero"`
}

// PoolStatus is what the pool has, and what that costs.
type PoolStatus struct {
	// +optional
	Nodes int64  `json:"nodes"`
	Bill  string `json:"bill,omitempty"`
	// Fault says why the pool cannot be used.
	Fault string `json:"fault,omitempty"`
}

// +kubebuilder:object:root=true

// PoolList is a list of pools.
type PoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Pool `json:"items"`
}

// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster

// NodeClass says how the nodes of the pools that name it are built.
type NodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec specs.NodeClass `json:"spec"`
}

// +kubebuilder:object:root=true

// NodeClassList is a list of node classes.
type NodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeClass `json:"items"`
}
