// +kubebuilder:object:generate=true

// Package specs holds the JSON forms of pools and node classes, to embed in a
// custom resource of your own. Names are in camelCase, durations read as "30s", and
// zero values are left out. A form has no name, since its object has one.
//
//	type NodePool struct {
//		metav1.TypeMeta   `json:",inline"`
//		metav1.ObjectMeta `json:"metadata,omitempty"`
//		Spec              specs.Pool `json:"spec"`
//	}
//
// The types have the methods and markers that controller-gen looks for. Each field
// means what its namesake in [packing.Pool] or [amis.NodeClass] does.
//
// Converting checks nothing, so call Validate on the result. Pass on a pool that is not
// valid all the same: its nodes then stay, while those of a missing pool are replaced.
package specs

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.20.1 object paths=.
