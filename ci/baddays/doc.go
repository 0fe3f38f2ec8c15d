// Package baddays causes real faults, and checks that a node names them and gets over them. Its tests
// need the build tags "integration" and "e2e".
package baddays
