// Package diagnosis is why a node is not Ready, as its agent words it for the console, the Node and a stick.
package diagnosis

import (
	"cmp"
	"fmt"

	"imgbuild/internal/text/problem"
)

// Code names a broken link. Scripts and the docs refer to it, so none ever changes its meaning.
type Code string

// The codes, in the order of the chain.
const (
	DiskFull            Code = "disk-full"
	NoLink              Code = "no-link"
	NoAddress           Code = "no-address"
	DNS                 Code = "dns"
	NoRoute             Code = "no-route"
	NoAnswer            Code = "no-answer"
	PortClosed          Code = "port-closed"
	MTU                 Code = "mtu"
	TLS                 Code = "tls"
	WrongCA             Code = "wrong-ca"
	Clock               Code = "clock"
	ServerCertificate   Code = "server-certificate"
	OtherFounding       Code = "other-founding"
	NoCredential        Code = "no-credential"
	BadCredential       Code = "bad-credential"
	TokenExpired        Code = "token-expired"
	CertificateRejected Code = "certificate-rejected"
	Approval            Code = "approval"
	Refused             Code = "refused"
	Runtime             Code = "runtime"
	Kubelet             Code = "kubelet"
	NodeMissing         Code = "node-missing"
	CNI                 Code = "cni"
	ControlPlane        Code = "control-plane"
	Agent               Code = "agent"
)

// Diagnosis is the first broken link. The zero value means that none is known.
type Diagnosis struct {
	Code   Code   `json:"code"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

// New formats the cause.
func New(code Code, remedy, cause string, args ...any) Diagnosis {
	return Diagnosis{code, fmt.Sprintf(cause, args...), remedy}
}

// Found tells a diagnosis from none.
func (d Diagnosis) Found() bool { return d.Code != "" }

// OutlastsReady reports whether a node can have the fault while its Node is Ready.
func (d Diagnosis) OutlastsReady() bool { return d.Code == DiskFull }

// String is the sentence with its code, or "".
func (d Diagnosis) String() string {
	if !d.Found() {
		return ""
	}
	return fmt.Sprintf("%s: %s [%s]", d.Cause, d.Remedy, d.Code)
}

// FromError takes the cause and the remedy from err. It uses otherRemedy if err has none.
func FromError(code Code, err error, otherRemedy string) Diagnosis {
	found := problem.Of(err)
	remedy := cmp.Or(found.Remedy, otherRemedy)
	found.Remedy = ""
	return Diagnosis{Code: code, Cause: found.Error(), Remedy: remedy}
}
