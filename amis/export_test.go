package amis

// AssumedImages gives the tests the images that the offline provider plans with.
func AssumedImages(class *NodeClass, kubernetesVersion string) ([]Image, error) {
	return class.assumedImages(kubernetesVersion)
}
