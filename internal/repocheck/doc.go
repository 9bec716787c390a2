// Package repocheck has the tests that concern the repository as a whole: what
// may import what, and whether the manual agrees with the code.
package repocheck
