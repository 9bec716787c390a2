// Package operator_test runs the operator module on a real control plane, with the AWS
// provider over fakeaws. Most tests run examples/controller as a process, under its own RBAC manifests.
package operator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	listers "k8s.io/client-go/listers/core/v1"

	"github.com/fleetpack/fleetpack/cloudprovider"
	"github.com/fleetpack/fleetpack/fake"
	"github.com/fleetpack/fleetpack/fake/fakeaws"
	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/integration/harness"
	"github.com/fleetpack/fleetpack/provisioning"
	"github.com/fleetpack/fleetpack/provisioning/operator"
)

const (
	exampleDir = "../../../examples/controller"
	// patience is far more than any step needs on an idle machine.
	patience = 5 * time.Minute
)

var (
	buildDir        string
	buildController = sync.OnceValues(func() (string, error) {
		binary := filepath.Join(buildDir, "controller")
		build := exec.Command("go", "build", "-o", binary, ".")
		build.Dir = exampleDir
		if output, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, output)
		}
		return binary, nil
	})
)

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "fleetpack-controller"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// rig is a cluster whose only pretence is its kubelets.
type rig struct {
	t *testing.T
	*harness.ControlPlane
	account    *fakeaws.Account
	endpoint   string
	kubeconfig string
	pods       listers.PodLister
	nodes      listers.NodeLister

	controller *harness.Process
	// metrics is the address of the controller's metrics server.
	metrics string
	// forbidden is set by a test that withholds a right.
	forbidden bool
	// boot returns the Node that a machine registers as now, or nil.
	boot atomic.Pointer[func(fakeaws.Machine) *corev1.Node]
	// onCall runs before the account replies.
	onCall atomic.Pointer[func(fakeaws.Call)]
	// launched holds every instance that was ever seen.
	launched sync.Map
}

func newRig(t *testing.T) *rig {
	t.Parallel() // Much of each test is waiting.
	r := &rig{t: t, ControlPlane: harness.StartControlPlane(t, harness.Options{})}
	harness.Start(t, exec.Command(harness.Binary(t, "kube-controller-manager"),
		"--kubeconfig="+harness.WriteKubeconfig(t, r.Config), "--secure-port=0", "--leader-elect=false",
		"--controllers=replicaset,daemonset,disruption", "--kube-api-qps=2000", "--kube-api-burst=4000"))
	r.Apply(t, readFile(t, exampleDir+"/deploy/rbac.yaml"))
	r.kubeconfig = harness.WriteKubeconfig(t, r.ServiceAccountConfig(t, "fleetpack", "fleetpack"))

	var err error
	r.account, err = fakeaws.New(fakeaws.Options{OnCall: func(call fakeaws.Call) {
		if call.Action == fakeaws.CreateFleet {
			for _, machine := range r.account.Machines() {
				r.launched.Store(machine.Instance.ID, true)
			}
		}
		if onCall := r.onCall.Load(); onCall != nil {
			(*onCall)(call)
		}
	}})
	require.NoError(t, err)
	server := httptest.NewServer(r.account)
	t.Cleanup(server.Close)
	r.endpoint = server.URL

	// With no node at all, the scheduler retries pods on a timer.
	_, err = r.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "system"},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: "system", Effect: corev1.TaintEffectNoSchedule}}},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("0")}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)

	factory := informers.NewSharedInformerFactory(r.Client, 0)
	r.pods, r.nodes = factory.Core().V1().Pods().Lister(), factory.Core().V1().Nodes().Lister()
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	r.bootAs(fake.Ready)
	kubelets := &kubelets{rig: r, registered: map[string]bool{}}
	r.watch(kubelets.work)
	return r
}

func readFile(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

// watch calls check ten times a second until the test ends.
func (r *rig) watch(check func(context.Context)) {
	var done sync.WaitGroup
	done.Go(func() {
		for ctx := r.t.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			check(ctx)
		}
	})
	r.t.Cleanup(done.Wait)
}

func (r *rig) bootWith(boot func(fakeaws.Machine) *corev1.Node) { r.boot.Store(&boot) }

func (r *rig) bootAs(state fake.NodeState) {
	r.bootWith(func(machine fakeaws.Machine) *corev1.Node { return machine.Node(state, time.Now()) })
}

// start runs the controller on a file of testdata. Later flags override earlier ones.
func (r *rig) start(pools string, flags ...string) {
	binary, err := buildController()
	require.NoError(r.t, err)
	r.metrics = freeAddress(r.t)
	r.run(exec.Command(binary, append([]string{
		"-kubeconfig=" + r.kubeconfig, "-cloud=aws", "-cluster=fake", "-pools=" + pools, "-listing-lag=1s",
		"-scale-down=false", "-status", "-leader-elect=false", "-metrics-address=" + r.metrics, "-probe-address=0",
	}, flags...)...))
}

// run starts an operator. Nothing of the user's environment comes along, so the SDK can reach only the fake.
func (r *rig) run(cmd *exec.Cmd) {
	cmd.Env = append(cmd.Env,
		"HOME="+r.t.TempDir(), "KUBECONFIG="+r.kubeconfig, "AWS_ENDPOINT_URL="+r.endpoint, "AWS_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true",
	)
	controller := harness.Start(r.t, cmd)
	r.controller = controller
	r.t.Cleanup(func() {
		if !r.forbidden {
			assert.NotContains(r.t, controller.Output(), "forbidden", "the RBAC manifest lacks a right")
		}
	})
}

func freeAddress(t *testing.T) string { return fmt.Sprintf("127.0.0.1:%d", harness.FreePorts(t, 1)[0]) }

func (r *rig) waitFor(condition func() error) {
	r.t.Helper()
	deadline := time.Now().Add(patience)
	for err := condition(); err != nil; err = condition() {
		require.True(r.t, time.Now().Before(deadline), "timed out: %v", err)
		require.False(r.t, r.t.Failed())
		time.Sleep(100 * time.Millisecond)
	}
}

func (r *rig) waitUntil(what string, holds func() bool) {
	r.t.Helper()
	r.waitFor(func() error {
		if holds() {
			return nil
		}
		return errors.New("waiting until " + what)
	})
}

// get waits for a server to listen, and returns its answer.
func (r *rig) get(address, path string) (code int, body string) {
	r.t.Helper()
	r.waitFor(func() error {
		response, err := http.Get("http://" + address + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		content, err := io.ReadAll(response.Body)
		code, body = response.StatusCode, string(content)
		return err
	})
	return code, body
}

func (r *rig) waitForText(address, path, text string) {
	r.t.Helper()
	r.waitUntil(path+" says "+text, func() bool {
		_, body := r.get(address, path)
		return strings.Contains(body, text)
	})
}

func (r *rig) status() (status provisioning.Status) {
	r.t.Helper()
	if code, body := r.get(r.metrics, operator.StatusPath); code == http.StatusOK {
		require.NoError(r.t, json.Unmarshal([]byte(body), &status))
	}
	return status
}

// waitRounds waits until count rounds have begun and ended, and starts them by changing a node.
func (r *rig) waitRounds(count int) {
	r.t.Helper()
	for range count {
		since := time.Now()
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"poke":"%d"}}}`, since.UnixNano())
		_, err := r.Client.CoreV1().Nodes().Patch(r.t.Context(), "system", types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(r.t, err)
		r.waitUntil("the controller has run another round", func() bool { return r.status().Time.After(since) })
	}
}

// workloadPods leaves out daemons and pods that are being deleted.
func (r *rig) workloadPods() (pods []*corev1.Pod) {
	all, _ := r.pods.List(labels.Everything())
	for _, pod := range all {
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == "ReplicaSet" && pod.DeletionTimestamp == nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (r *rig) ourNodes() []*corev1.Node {
	nodes, _ := r.nodes.List(labels.SelectorFromSet(labels.Set{cloudprovider.LabelOwner: "default.fake"}))
	return nodes
}

func (r *rig) bought() (count int) {
	r.launched.Range(func(_, _ any) bool { count++; return true })
	return count
}

// plans returns the cost of each plan that the controller has logged.
func (r *rig) plans() (costs []instancetypes.Price) {
	for _, match := range regexp.MustCompile(`planned \d+ nodes? at \$([\d.]+)/h`).FindAllStringSubmatch(r.controller.Output(), -1) {
		cost, err := instancetypes.ParsePrice(match[1])
		require.NoError(r.t, err)
		costs = append(costs, cost)
	}
	return costs
}

// bill is what the account charges for the running instances.
func (r *rig) bill() instancetypes.Price { return priceOf(r.account.Machines()) }

func (r *rig) gpuBill() instancetypes.Price {
	return priceOf(slices.DeleteFunc(r.account.Machines(), func(machine fakeaws.Machine) bool { return !machine.InstanceType.Accelerated }))
}

func priceOf(machines []fakeaws.Machine) (bill instancetypes.Price) {
	for _, machine := range machines {
		for _, offering := range machine.InstanceType.Offerings {
			if offering.Zone == machine.Instance.Zone && offering.CapacityType == machine.Instance.CapacityType &&
				string(offering.OS) == machine.InstanceType.Labels[corev1.LabelOSStable] {
				bill += offering.Price
			}
		}
	}
	return bill
}

func hasTaint(node *corev1.Node, prefix string) bool {
	for _, taint := range node.Spec.Taints {
		if strings.HasPrefix(taint.Key, prefix) {
			return true
		}
	}
	return false
}
