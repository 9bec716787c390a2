package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// discoveryInterval is how often the API server is asked for an optional kind that it lacks.
const discoveryInterval = time.Minute

var errFilling = errors.New("waiting for the first list, which needs the rights to list and watch")

// cluster makes snapshots of the Kubernetes objects.
type cluster struct {
	live   client.Client
	open   opener
	logger *slog.Logger
	now    func() time.Time

	// mu guards what follows, since the readiness check comes between rounds.
	mu    sync.Mutex
	feeds []*feed
	// draft is where the kinds put their objects.
	draft contents
}

// feed is one kind's objects, as of the last snapshot.
type feed struct {
	kind
	// store is nil until it is opened, and missedAt says when the server last lacked the kind.
	store    store
	missedAt time.Time
	objects  []client.Object
}

func newCluster(live client.Client, open opener, options Options) *cluster {
	c := &cluster{live: live, open: open, logger: options.Provisioning.Logger, now: options.Now}
	for _, k := range kindsOf(options, &c.draft) {
		c.feeds = append(c.feeds, &feed{kind: k})
	}
	return c
}

// ready opens the stores that are due, and returns nil if all of them have filled.
func (c *cluster) ready(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.openAll(ctx)
}

func (c *cluster) openAll(ctx context.Context) error {
	var filling []string
	for _, f := range c.feeds {
		if f.store == nil && (f.missedAt.IsZero() || c.now().Sub(f.missedAt) >= discoveryInterval) {
			if err := c.openOne(ctx, f); err != nil {
				return fmt.Errorf("watch %s: %w", f.GroupKind(), err)
			}
		}
		if f.store != nil && !f.store.filled() {
			filling = append(filling, f.GroupKind().String())
		}
	}
	if len(filling) > 0 {
		return fmt.Errorf("%s: %w", strings.Join(filling, ", "), errFilling)
	}
	return nil
}

func (c *cluster) openOne(ctx context.Context, f *feed) (err error) {
	served, missedBefore := f.GroupVersionKind, !f.missedAt.IsZero()
	if f.optional {
		mapping, err := c.live.RESTMapper().RESTMapping(f.GroupKind(), strings.Fields(f.Version)...)
		switch {
		case err == nil:
			served = mapping.GroupVersionKind
		case missedBefore:
			f.missedAt = c.now()
			return nil
		case meta.IsNoMatchError(err):
			c.logger.InfoContext(ctx, "the cluster lacks an optional API, and is asked again each minute", "kind", f.GroupKind().String())
			f.missedAt = c.now()
			return nil
		default:
			return err
		}
	}
	f.store, err = c.open(ctx, served, f.Version != "")
	return err
}

// read never returns part of the cluster: a node whose pods are missing looks empty.
func (c *cluster) read(ctx context.Context) (contents, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.openAll(ctx); err != nil {
		return contents{}, err
	}
	c.draft = contents{}
	for _, f := range c.feeds {
		if f.store == nil {
			continue
		}
		listed, err := f.store.list(ctx)
		if err != nil {
			return contents{}, fmt.Errorf("list %s: %w", f.GroupKind(), err)
		}
		f.update(listed)
		f.put(f.objects)
	}
	return c.draft, nil
}

// update keeps the order of the objects, and the pointers of those that have not changed.
// The library reads again whatever has a new pointer, and finds the rest fastest in its old place.
func (f *feed) update(listed []client.Object) {
	places := make(map[client.ObjectKey]int, len(f.objects))
	for i, object := range f.objects {
		places[client.ObjectKeyFromObject(object)] = i
	}
	current := make([]client.Object, len(f.objects))
	for _, object := range listed {
		switch at, known := places[client.ObjectKeyFromObject(object)]; {
		case !known:
			current = append(current, object)
		case f.objects[at].GetResourceVersion() == object.GetResourceVersion() && f.objects[at].GetUID() == object.GetUID():
			current[at] = f.objects[at]
		default:
			current[at] = object
		}
	}
	f.objects = slices.DeleteFunc(current, func(object client.Object) bool { return object == nil })
}

// confirmsEmpty asks the API server about the pods or the nodes, where there are none.
func (c *cluster) confirmsEmpty(ctx context.Context, read contents) bool {
	return (len(read.Pods) > 0 || c.none(ctx, &corev1.PodList{})) && (len(read.Nodes) > 0 || c.none(ctx, &corev1.NodeList{}))
}

// none reports whether the API server itself has no object of the kind.
func (c *cluster) none(ctx context.Context, all client.ObjectList) bool {
	return c.live.List(ctx, all, client.Limit(1)) == nil && meta.LenList(all) == 0
}
