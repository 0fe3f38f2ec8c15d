// Package sealed boots sealed images on VMs with Secure Boot and a software TPM. It needs the build tags
// "integration" and "e2e".
package sealed
