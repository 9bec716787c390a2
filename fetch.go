//go:build fetch

package fleetpack

// "go get" of the module's path fetches only what this package imports, under any build tag.
// So this gives a first program all that it needs, and no build links it.
import _ "github.com/fleetpack/fleetpack/fake/fakecluster"
