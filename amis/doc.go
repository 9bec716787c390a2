// Package amis describes how nodes boot: their images, disks and user data. It
// uses no AWS SDK and does no I/O.
//
// A [NodeClass] is the counterpart of Karpenter's EC2NodeClass. Pools and launch
// requests refer to it by name. It has two uses:
//
//   - Planning. [NodeClass.InstanceTypes] works out what each type in a catalog
//     offers to pods under the class, and which types have no image.
//     [NewOfflineProvider] does so with no AWS account.
//   - Launching. [NodeClass.TemplateSpecs] splits a node's alternatives by the
//     image and settings that they need, so that one Fleet request can choose
//     between arm64 and amd64. A [LaunchTemplateResolver] makes the templates.
//
// Both read the same kubelet settings, so a node boots with the max pods and
// reservations that the plan assumed.
//
// Callers who use the AWS provider only fill in node classes. It calls the rest.
package amis
