package clusterdir

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// rotationFile is in secretsDir while a rotation is unfinished.
const rotationFile = "rotation.json"

// Phase is a step of a rotation. Machines of two neighbouring phases work together.
type Phase int

// The phases, in order.
const (
	// TrustBoth still signs with the old keys.
	TrustBoth Phase = iota + 1
	SignWithNew
	DropOld
)

// Rotation replaces the CAs, the service-account key and the encryption key.
type Rotation struct {
	Version int                     `json:"version"`
	Phase   Phase                   `json:"phase"`
	Old     clusterkeys.Authorities `json:"old"`
	New     clusterkeys.Authorities `json:"new"`
	// Keyring is the encoded clusterkeys.Keyring with the new encryption key.
	Keyring []byte `json:"keyring"`
}

// Authorities returns what the control planes have in this phase.
func (r Rotation) Authorities() clusterkeys.Authorities {
	switch r.Phase {
	case TrustBoth:
		return r.Old.AlsoTrusting(r.New)
	case SignWithNew:
		return r.New.AlsoTrusting(r.Old)
	}
	return r.New
}

// Trust returns what the nodes follow, once all control planes are in this phase.
func (r Rotation) Trust() clusterspec.Trust {
	trust := clusterspec.Trust{CAs: string(r.Authorities().Cluster.Trusted)}
	if r.Phase != TrustBoth {
		trust.Issuer = string(r.New.SigningCA())
	}
	return trust
}

// trust returns the Trust that the last rotation has ended with.
func (c *Cluster) trust() clusterspec.Trust {
	if len(c.history) == 0 || c.ca == nil {
		return clusterspec.Trust{}
	}
	return clusterspec.Trust{CAs: string(encodeCert(c.ca)), Issuer: string(encodeCert(c.ca))}
}

// Rotation returns the rotation that is unfinished, if there is one.
func (c *Cluster) Rotation() (r Rotation, found bool, err error) {
	path := filepath.Join(c.dir, secretsDir, rotationFile)
	if absent(path) {
		return r, false, nil
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return r, false, err
	}
	// The parser's message is dropped, as it may quote a key.
	if json.Unmarshal(text, &r) != nil || r.Version != formatVersion || r.Phase < TrustBoth || r.Phase > DropOld || errors.Join(r.Old.Check(), r.New.Check()) != nil {
		return Rotation{}, false, problem.Problem{File: path, Cause: "it is damaged, or from another release", Remedy: restoreRemedy}
	}
	return r, true, nil
}

// NewRotation makes new keys. They are only in memory until SaveRotation.
func (c *Cluster) NewRotation() (r Rotation, err error) {
	r = Rotation{Version: formatVersion, Phase: TrustBoth, Keyring: clusterkeys.NewKeyring().Encode()}
	if r.Old, err = c.Authorities(); err != nil {
		return r, err
	}
	dir := filepath.Join(c.dir, secretsDir)
	old, err := readKeyPair(filepath.Join(dir, clusterAuthority.stem))
	if err != nil {
		return r, err
	}
	history, err := clustertls.ReadHistory(dir)
	if err != nil {
		return r, err
	}
	former := clustertls.FormerCAs(history)
	// A verifier that looks a CA up by its name would find only one of two namesakes.
	signers, ca, err := newAuthorities(fmt.Sprintf("-%d", len(former)+2), time.Now())
	if err != nil {
		return r, err
	}
	succession, err := x509.CreateCertificate(rand.Reader, ca.cert, old.cert, ca.cert.PublicKey, old.key)
	if err != nil {
		return r, err
	}
	earlier := history[:len(history)-len(former)]
	signers.History = encodeCerts(slices.Concat([]*x509.Certificate{{Raw: succession}}, earlier, []*x509.Certificate{old.cert}, former))
	r.New = signers
	return r, nil
}

// SaveRotation stores a rotation before its phase begins. For the last phase it also replaces the directory's keys
// and admin credential, since the old ones stop working then. It can be repeated.
func (c *Cluster) SaveRotation(r Rotation) error {
	unlock, err := c.lock()
	if err != nil {
		return err
	}
	defer unlock()
	if stored, found, err := c.Rotation(); err != nil {
		return err
	} else if found && stored.New.Digest() != r.New.Digest() {
		return problem.New("another rotation has begun in this directory", "let one run at a time")
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := c.write(File{Path: filepath.Join(c.dir, secretsDir, rotationFile), Data: text, Mode: 0o600}); err != nil || r.Phase != DropOld {
		return err
	}
	return c.replaceAuthorities(r.New)
}

func (c *Cluster) replaceAuthorities(next clusterkeys.Authorities) (err error) {
	files := []File{
		{Path: filepath.Join(c.dir, clustertls.HistoryFile), Data: next.History, Mode: 0o644},
		{Path: filepath.Join(c.dir, publicCAFile), Data: next.SigningCA(), Mode: 0o644},
	}
	for name, data := range secretFiles(next) {
		files = append(files, File{Path: filepath.Join(c.dir, secretsDir, name), Data: data, Mode: 0o600})
	}
	for _, file := range files {
		if err := c.write(file); err != nil {
			return err
		}
	}
	if c.ca, err = readCA(filepath.Join(c.dir, publicCAFile)); err != nil {
		return err
	}
	if c.history, err = clustertls.ReadHistory(c.dir); err != nil {
		return err
	}
	if _, err := c.AdminKubeconfig(); err == nil {
		return nil // It is from the new CA already.
	}
	admin, err := c.NewAdmin()
	if err != nil {
		return err
	}
	return c.write(File{Path: c.AdminPath(), Data: admin.kubeconfig, Mode: 0o600})
}

// EndRotation deletes the last copy of the old keys.
func (c *Cluster) EndRotation() error {
	return fileio.Remove(filepath.Join(c.dir, secretsDir, rotationFile))
}
