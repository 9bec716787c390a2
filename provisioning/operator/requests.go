package operator

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetpack/fleetpack/provisioning"
)

func requestKind() schema.GroupKind {
	return schema.GroupKind{Group: "autoscaling.x-k8s.io", Kind: "ProvisioningRequest"}
}

// readRequests returns those that can be read, beside an error that names the others.
func readRequests(objects []*unstructured.Unstructured, templates []*corev1.PodTemplate) (requests []provisioning.ProvisioningRequest, faults error) {
	byName := make(map[types.NamespacedName]*corev1.PodTemplate, len(templates))
	for _, template := range templates {
		byName[client.ObjectKeyFromObject(template)] = template
	}
	for _, object := range objects {
		request, err := provisioning.ReadProvisioningRequest(object, func(name types.NamespacedName) *corev1.PodTemplate { return byName[name] })
		if err != nil {
			faults = errors.Join(faults, err)
			continue
		}
		requests = append(requests, request)
	}
	return requests, faults
}

func updateRequest(ctx context.Context, c client.Client, update provisioning.RequestUpdate) error {
	mapping, err := c.RESTMapper().RESTMapping(requestKind())
	if err != nil {
		return err
	}
	var object unstructured.Unstructured
	object.SetGroupVersionKind(mapping.GroupVersionKind)
	object.SetNamespace(update.Request.Namespace)
	object.SetName(update.Request.Name)
	return c.Status().Patch(ctx, &object, client.RawPatch(types.MergePatchType, update.Patch()))
}
