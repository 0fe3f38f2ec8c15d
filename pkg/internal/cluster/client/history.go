package client

import (
	"crypto/x509"
	"slices"

	"imgbuild/internal/api/clustertls"
)

// FormerCAs returns the CAs that the cluster has had before a rotation, newest first. Only a kubeconfig that a cluster
// directory has made tells them.
func (a *API) FormerCAs() []*x509.Certificate {
	if a.own == nil {
		return nil
	}
	chain, _ := x509.ParseCertificates(slices.Concat(a.own.Certificate[1:]...)) // A damaged chain names none.
	return slices.DeleteFunc(clustertls.FormerCAs(chain), func(ca *x509.Certificate) bool { return slices.ContainsFunc(a.cas, ca.Equal) })
}

// AllCAPins tells which cluster this is, also to a file that was made before a rotation.
func (a *API) AllCAPins() []string { return append(a.CAPins(), clustertls.Pins(a.FormerCAs())...) }

// FirstCAPins are the pins that the cluster has started with. No rotation changes them.
func (a *API) FirstCAPins() []string {
	if former := a.FormerCAs(); len(former) > 0 {
		return clustertls.Pins(former[len(former)-1:])
	}
	return a.CAPins()
}
