package harness

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// Options change a control plane. The zero value is the stock scheduler.
type Options struct {
	// SchedulerConfig is YAML to add to the KubeSchedulerConfiguration, such as profiles.
	SchedulerConfig string
	// APIServerFlags are added to those of kube-apiserver, and SchedulerFlags to those of kube-scheduler.
	APIServerFlags, SchedulerFlags []string
}

// ControlPlane is etcd, kube-apiserver with RBAC, and kube-scheduler.
//
// It has no kubelet and no controller manager. So one Create makes a node, with
// its status; bound pods stay in phase Pending; a deleted pod lingers unless its
// grace period is zero; and nothing creates pods or updates a disruption budget.
type ControlPlane struct {
	// Config and Client are an administrator's, with no rate limit.
	Config *rest.Config
	Client kubernetes.Interface
}

// StartControlPlane starts an empty control plane that stops when the test ends.
func StartControlPlane(t testing.TB, options Options) *ControlPlane {
	t.Helper()
	etcd, apiServer, scheduler := Binary(t, "etcd"), Binary(t, "kube-apiserver"), Binary(t, "kube-scheduler")
	plane := startAPIServer(t, apiServer, startEtcd(t, etcd), options.APIServerFlags)
	plane.startScheduler(t, scheduler, options.SchedulerConfig, options.SchedulerFlags)
	return plane
}

// startEtcd returns the server's URL.
func startEtcd(t testing.TB, binary string) string {
	t.Helper()
	ports := FreePorts(t, 2)
	client, peer := fmt.Sprintf("http://127.0.0.1:%d", ports[0]), fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	Start(t, exec.Command(binary,
		"--data-dir="+filepath.Join(t.TempDir(), "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
	)).WaitForPort(t, ports[0])
	return client
}

func startAPIServer(t testing.TB, binary, etcdURL string, flags []string) *ControlPlane {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(t, err)
	port, token, accountKey := FreePorts(t, 1)[0], rand.Text(), writeFile(t, newSigningKey(t))
	config := &rest.Config{
		Host:            fmt.Sprintf("https://127.0.0.1:%d", port),
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)

	Start(t, exec.Command(binary, append([]string{
		"--etcd-servers=" + etcdURL,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", port),
		"--tls-cert-file=" + writeFile(t, certificate), "--tls-private-key-file=" + writeFile(t, key),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--token-auth-file=" + writeFile(t, []byte(token+",admin,admin,system:masters\n")),
		"--authorization-mode=RBAC", "--enable-priority-and-fairness=false",
		"--service-account-issuer=" + config.Host,
		"--service-account-key-file=" + accountKey, "--service-account-signing-key-file=" + accountKey,
		// Each of these waits for work that the controller manager would do.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
	}, flags...)...)).WaitUntil(t, func(ctx context.Context) error {
		if err := client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		_, err := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
	return &ControlPlane{Config: config, Client: client}
}

// startScheduler waits for the scheduler's lease, which it asks for once its caches are full.
func (c *ControlPlane) startScheduler(t testing.TB, binary, extraConfig string, flags []string) {
	t.Helper()
	config := fmt.Sprintf(`apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: 5000, burst: 10000}
leaderElection: {leaderElect: true, leaseDuration: 1h, renewDeadline: 30m, retryPeriod: 1m}
delayCacheUntilActive: false
%s
`, WriteKubeconfig(t, c.Config), extraConfig)
	Start(t, exec.Command(binary, append([]string{"--config=" + writeFile(t, []byte(config)), "--secure-port=0"}, flags...)...)).
		WaitUntil(t, func(ctx context.Context) error {
			_, err := c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "kube-scheduler", metav1.GetOptions{})
			return err
		})
}

func newSigningKey(t testing.TB) []byte {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})
}

// writeFile returns the path of a new file that is removed when the test ends.
func writeFile(t testing.TB, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}
