// Package cloudprovider is the contract between a provisioner and a cloud:
// launch, list and terminate. It knows nothing of AWS.
//
// The contract exists to keep one promise: one planned node, one instance. A
// caller of [CloudProvider.Launch] has three duties.
//
//  1. Give each new request a new, random [LaunchKey], and never change the
//     request that a key names.
//  2. After an error that is not a [*Failure], send the same request again, with
//     Resend set. The instances may exist, so launch nothing in their place.
//  3. After a final outcome, avoid each failure's [Scope] for a while, and ask for
//     the shortfall under a new key.
//
// Package provisioning does all three. Package awsprovider implements the
// contract on EC2, package fake implements it in memory, and package
// cloudprovidertest checks an implementation for any other cloud.
package cloudprovider
