package operator

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// store has all objects of a kind, trimmed.
type store interface {
	filled() bool
	list(context.Context) ([]client.Object, error)
}

// opener returns a kind's store. Unless it is typed, its objects are unstructured.
type opener func(ctx context.Context, kind schema.GroupVersionKind, typed bool) (store, error)

// watchIn opens informers, and signals each change that they see.
func watchIn(informers cache.Informers, changed signal) opener {
	return func(ctx context.Context, kind schema.GroupVersionKind, typed bool) (store, error) {
		object, err := blank[client.Object](kind, typed, &unstructured.Unstructured{})
		if err != nil {
			return nil, err
		}
		informer, err := informers.GetInformer(ctx, object, cache.BlockUntilSynced(false))
		if err != nil {
			return nil, err
		}
		// The cache's own List would copy every object in every round.
		shared, ok := informer.(toolscache.SharedInformer)
		if !ok {
			return nil, fmt.Errorf("the informer (%T) has no store", informer)
		}
		_, err = shared.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { changed.raise() },
			UpdateFunc: func(_, _ any) { changed.raise() },
			DeleteFunc: func(any) { changed.raise() },
		})
		if err != nil {
			return nil, err
		}
		return informerStore{shared}, nil
	}
}

type informerStore struct{ informer toolscache.SharedInformer }

func (s informerStore) filled() bool { return s.informer.HasSynced() }

func (s informerStore) list(context.Context) ([]client.Object, error) {
	items := s.informer.GetStore().List()
	objects := make([]client.Object, len(items))
	for i, item := range items {
		objects[i] = item.(client.Object)
	}
	return objects, nil
}

// listFrom opens stores that ask the reader each time.
func listFrom(reader client.Reader) opener {
	return func(_ context.Context, kind schema.GroupVersionKind, typed bool) (store, error) {
		return readerStore{reader, kind.GroupVersion().WithKind(kind.Kind + "List"), typed}, nil
	}
}

type readerStore struct {
	reader   client.Reader
	listKind schema.GroupVersionKind
	typed    bool
}

func (readerStore) filled() bool { return true }

func (s readerStore) list(ctx context.Context) (objects []client.Object, err error) {
	all, err := blank[client.ObjectList](s.listKind, s.typed, &unstructured.UnstructuredList{})
	if err != nil {
		return nil, err
	}
	if err := s.reader.List(ctx, all); err != nil {
		return nil, err
	}
	err = meta.EachListItem(all, func(item runtime.Object) error {
		object := item.DeepCopyObject().(client.Object) // The reader may share it.
		trim(object)
		objects = append(objects, object)
		return nil
	})
	return objects, err
}

// blank returns an empty object of the kind: of its Go type, or else the untyped one.
func blank[T runtime.Object](kind schema.GroupVersionKind, typed bool, untyped T) (T, error) {
	if !typed {
		untyped.GetObjectKind().SetGroupVersionKind(kind)
		return untyped, nil
	}
	object, err := scheme.Scheme.New(kind)
	if err != nil {
		return untyped, err
	}
	return object.(T), nil
}
