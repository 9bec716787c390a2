package randomcluster

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetpack/fleetpack/instancetypes"
	"github.com/fleetpack/fleetpack/internal/plancheck"
	"github.com/fleetpack/fleetpack/packing"
)

func ownedBy(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
}

func (g *generator) namespace() string {
	switch {
	case g.sometimes(admission, 30):
		return limitedNamespace
	case g.sometimes(namespaces, 40):
		return otherNamespace
	}
	return metav1.NamespaceDefault
}

func (g *generator) addDaemons() {
	if !g.on[daemons] {
		return
	}
	for i := range g.between(1, 3) {
		name := fmt.Sprintf("daemon-%d", i)
		labels := map[string]string{"app": name}
		container := corev1.Container{Name: "main", Image: name}
		if amounts := resources("cpu", oneOf(g, "50m", "100m", "400m"), "memory", "100Mi"); g.sometimes(admission, 50) {
			container.Resources.Limits = oneOf(g, amounts, nil)
		} else {
			container.Resources.Requests = amounts
		}
		spec := corev1.PodSpec{Containers: []corev1.Container{container}}
		if g.chance(60) {
			spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}
		if g.chance(50) {
			spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{g.nodeExpression()}}},
			}}}
		}
		if g.sometimes(ports, 30) {
			g.addPort(&spec)
		}
		g.in.Cluster.DaemonSets = append(g.in.Cluster.DaemonSets, &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: g.namespace(), Name: name, UID: types.UID(name)},
			Spec: appsv1.DaemonSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
			},
		})
	}
}

func (g *generator) addWorkload(app string) {
	model := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: g.namespace(),
		Labels:    map[string]string{"app": app, "group": oneOf(g, "front", "back"), "version": "v1"},
	}}
	model.Spec = g.podSpec(app, model.Namespace)
	replicas := g.scale * oneOf(g, 1, 1, 2, 3, 3, 4, 5, 6, 10)
	if g.sometimes(templates, 30) {
		g.in.Templates = append(g.in.Templates, packing.PodTemplate{Namespace: model.Namespace, Name: app, Count: replicas,
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: model.Labels}, Spec: model.Spec}})
		return
	}
	if g.chance(85) {
		model.OwnerReferences = ownedBy("ReplicaSet", app)
	}
	storage, rolling, fromManifest := g.storage(), g.chance(25), g.sometimes(admission, 60)
	for i := range replicas + g.runningReplicas() {
		pod := model.DeepCopy()
		pod.Name = fmt.Sprintf("%s-%d", app, i)
		if rolling && g.chance(50) {
			pod.Labels["version"] = "v2"
		}
		if i >= replicas {
			g.addRunning(g.admit(pod), storage)
			continue
		}
		g.addVolumes(pod, storage, "")
		if !fromManifest {
			pod = g.admit(pod)
			g.idle(pod)
		}
		g.in.Cluster.Pods = append(g.in.Cluster.Pods, pod)
	}
}

func (g *generator) runningReplicas() int {
	if len(g.in.Cluster.Nodes) == 0 {
		return 0
	}
	return g.between(0, 4)
}

func (g *generator) admit(pod *corev1.Pod) *corev1.Pod {
	pod = plancheck.Admit(pod, g.in.Cluster)
	pod.UID, pod.CreationTimestamp, pod.Status.Phase = types.UID(pod.Name), ago(time.Hour), corev1.PodPending
	return pod
}

// addRunning heeds no rule but room, since rules are ignored once a pod runs.
func (g *generator) addRunning(pod *corev1.Pod, storage storage) {
	node := oneOf(g, g.in.Cluster.Nodes...)
	if !g.run(pod, node) {
		return
	}
	g.addVolumes(pod, storage, node.Labels[corev1.LabelTopologyZone])
	switch {
	case g.sometimes(idlePods, 15):
		pod.Status.Phase = corev1.PodSucceeded
	case g.sometimes(idlePods, 18):
		pod.DeletionTimestamp = new(ago(time.Second))
	}
}

// idle sometimes turns a pending pod into one that needs no node.
func (g *generator) idle(pod *corev1.Pod) {
	if !g.sometimes(idlePods, 15) {
		return
	}
	switch nodes := g.in.Cluster.Nodes; g.random.IntN(5) {
	case 0:
		pod.Status.Phase = corev1.PodFailed
	case 1:
		pod.DeletionTimestamp = new(ago(time.Second))
	case 2:
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/queue"}}
	case 3:
		pod.OwnerReferences = ownedBy("DaemonSet", "gone")
	default:
		if len(nodes) > 0 && len(pod.Spec.Volumes) == 0 {
			if node := oneOf(g, nodes...); node.DeletionTimestamp == nil && len(g.in.Leaving) == 0 {
				pod.Status.NominatedNodeName = node.Name
			}
		}
	}
}

// storage is the kind of volumes that a workload's pods have.
type storage struct {
	count                    int
	class                    string
	bound, shared, ephemeral bool
}

func (g *generator) storage() storage {
	if !g.sometimes(volumes, 45) {
		return storage{}
	}
	return storage{
		count: oneOf(g, 1, 1, 2, 3), class: oneOf(g, "block", "block", "block", "zonal", "zonal", "files", "immediate"),
		bound: g.chance(50), shared: g.chance(20), ephemeral: g.chance(20),
	}
}

// addVolumes gives a pod its claims. The zone is that of a running pod, whose claims are always bound.
func (g *generator) addVolumes(pod *corev1.Pod, s storage, zone string) {
	for i := range s.count {
		volume := corev1.Volume{Name: fmt.Sprintf("data%d", i)}
		claim := &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name + "-" + volume.Name},
			Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: new(s.class),
				AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:        corev1.VolumeResourceRequirements{Requests: resources("storage", "1Gi")},
			},
		}
		if s.shared && zone == "" {
			claim.Name = pod.Labels["app"] + "-" + volume.Name
		}
		if s.ephemeral && zone == "" {
			volume.Ephemeral = &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: claim.Spec}}
		} else {
			volume.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
			g.addClaim(claim, s, zone)
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
	}
}

func (g *generator) addClaim(claim *corev1.PersistentVolumeClaim, s storage, zone string) {
	cluster := &g.in.Cluster
	for _, other := range cluster.PersistentVolumeClaims {
		if other.Name == claim.Name {
			return
		}
	}
	cluster.PersistentVolumeClaims = append(cluster.PersistentVolumeClaims, claim)
	switch {
	case !s.bound && zone == "":
		return
	case s.class == "files":
		cluster.PersistentVolumes = append(cluster.PersistentVolumes, plancheck.BindClaim(claim, "efs.csi.aws.com", ""))
		return
	case zone == "":
		// The volumes of one pod are mostly in one zone.
		zone = zones()[(len(cluster.Pods)+oneOf(g, 0, 0, 0, 0, 0, 0, 0, 1))%len(zones())]
	}
	cluster.PersistentVolumes = append(cluster.PersistentVolumes, plancheck.BindClaim(claim, instancetypes.EBSDriver, zone))
}
