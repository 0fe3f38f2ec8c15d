// Package stickedits is a cluster directory's edits on a USB stick. The CA key signs them, so they fit one cluster only.
package stickedits

import (
	"crypto/x509"
	"encoding/json"
	"path"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/text/problem"
)

// On a stick, Dir has File and an archive for each image, under its ArchiveName.
const (
	Dir  = "imgbuild/edits"
	File = "edits.json"
	// MaxSize is above that of a File with the largest Spec.
	MaxSize = 64 << 20
	// KeyPurpose is for package envelope.
	KeyPurpose = "imgbuild edits"

	version          = 1
	signaturePurpose = "imgbuild edits\x00"
)

// On a control plane, the agent copies the archives to ImageDir, and then File to PendingPath. The controller writes
// a sentence to VerdictPath, and removes the pending file.
const (
	ImageDir    = "/var/lib/imgbuild/images"
	PendingPath = "/var/lib/imgbuild/edits.json"
	VerdictPath = "/run/imgbuild/edits/verdict"
)

// Remedy is what to do about edits that are refused.
const Remedy = "write the stick again with 'imgbuild stick write --edits'"

// Edits is the whole directory at one time.
type Edits struct {
	Cluster string `json:"cluster"`
	// CAPins tell which cluster that is to a reader that cannot check the signature.
	CAPins []string  `json:"caPins"`
	Time   time.Time `json:"time"`
	// Expires is zero for edits that do not.
	Expires time.Time `json:"expires,omitzero"`
	By      string    `json:"by"`
	// Commits are the latest of the checkout, newest first.
	Commits []string `json:"commits,omitempty"`
	// Force applies them even if the site's last edits are from a commit that is not among Commits.
	Force bool `json:"force,omitempty"`
	// KeepRemoved leaves in the cluster what has left the directory.
	KeepRemoved bool `json:"keepRemoved,omitempty"`
	// Images replace those of an earlier stick, unless KeepImages is set.
	Images      []clusterspec.Image      `json:"images,omitempty"`
	KeepImages  bool                     `json:"keepImages,omitempty"`
	Revocations clusterstate.Revocations `json:"revocations,omitzero"`
	// Spec is encoded, and in an envelope.
	Spec []byte `json:"spec"`
}

type signed struct {
	Version   int    `json:"version"`
	Edits     []byte `json:"edits"`
	Signature []byte `json:"signature"`
}

// ArchiveName returns the name of the file that has that digest.
func ArchiveName(sha256 string) string { return path.Base(sha256) + ".tar" }

// String names the edits for people.
func (e Edits) String() string {
	return "the edits of " + e.Time.UTC().Format("2006-01-02 15:04:05 UTC")
}

// Sign returns the content of File.
func (e Edits) Sign(authority *clustertls.Authority) ([]byte, error) {
	text, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	signature, err := authority.SignMessage(signaturePurpose, text)
	if err != nil {
		return nil, err
	}
	return json.Marshal(signed{version, text, signature})
}

// Peek reads a File and checks nothing.
func Peek(text []byte) (Edits, error) {
	edits, _, err := parse(text)
	return edits, err
}

func parse(text []byte) (edits Edits, file signed, _ error) {
	err := json.Unmarshal(text, &file)
	if err == nil && file.Version > version {
		return edits, file, problem.Errorf("the edits have format version %d, and this release reads version %d", file.Version, version).WithRemedy("upgrade the site first")
	}
	if err != nil || json.Unmarshal(file.Edits, &edits) != nil {
		return Edits{}, file, problem.New("the edits are damaged", Remedy)
	}
	return edits, file, nil
}

// Open returns the edits in a File, if one of the CAs has signed them.
func Open(text []byte, cas []*x509.Certificate) (Edits, error) {
	edits, file, err := parse(text)
	if err == nil && !clustertls.VerifyMessage(cas, signaturePurpose, file.Edits, file.Signature) {
		return Edits{}, problem.Errorf("the edits are not signed by this cluster, and say that they are for %.63q", edits.Cluster).WithRemedy(Remedy)
	}
	return edits, err
}
