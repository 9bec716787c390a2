package instancetypes

import corev1 "k8s.io/api/core/v1"

// Node labels beyond those of k8s.io/api. They have Karpenter's names, so that
// existing selectors keep working.
const (
	LabelNodePool      = "karpenter.sh/nodepool"
	LabelCapacityType  = "karpenter.sh/capacity-type"
	LabelZoneID        = "topology.k8s.aws/zone-id"
	LabelReservationID = "karpenter.k8s.aws/capacity-reservation-id"

	LabelCategory   = "karpenter.k8s.aws/instance-category"
	LabelFamily     = "karpenter.k8s.aws/instance-family"
	LabelGeneration = "karpenter.k8s.aws/instance-generation"
	LabelSize       = "karpenter.k8s.aws/instance-size"
	LabelCPU        = "karpenter.k8s.aws/instance-cpu"
	LabelMemory     = "karpenter.k8s.aws/instance-memory"
)

// Extended resources that instance types advertise.
const (
	ResourceNVIDIAGPU      corev1.ResourceName = "nvidia.com/gpu"
	ResourceAMDGPU         corev1.ResourceName = "amd.com/gpu"
	ResourceGaudi          corev1.ResourceName = "habana.ai/gaudi"
	ResourceNeuron         corev1.ResourceName = "aws.amazon.com/neuron"
	ResourceNeuronCore     corev1.ResourceName = "aws.amazon.com/neuroncore"
	ResourceEFA            corev1.ResourceName = "vpc.amazonaws.com/efa"
	ResourcePodENI         corev1.ResourceName = "vpc.amazonaws.com/pod-eni"
	ResourceWindowsAddress corev1.ResourceName = "vpc.amazonaws.com/PrivateIPv4Address"
)

// EBSDriver is the CSI driver whose attachments EC2 instance types limit.
const EBSDriver = "ebs.csi.aws.com"
