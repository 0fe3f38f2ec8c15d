package admin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"io"
	"slices"
	"time"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/text/problem"
)

// transferTimeout bounds one copy of a snapshot.
const transferTimeout = 30 * time.Minute

// Snapshot describes a complete snapshot.
type Snapshot struct {
	// From names the control plane that it was taken from.
	From string `json:"from"`
	Size int64  `json:"size"`
	// SHA256 is of the whole file.
	SHA256 string `json:"sha256"`
	// Encrypted says that it has no plain Secret.
	Encrypted bool `json:"encrypted,omitempty"`
}

// Backups saves and restores etcd's data.
type Backups struct{ *Fleet }

// Backups returns the part that saves and restores etcd's data.
func (f *Fleet) Backups() Backups { return Backups{f} }

// Snapshot writes etcd's data to file. After an error, what it has written is useless.
func (b Backups) Snapshot(ctx context.Context, file io.Writer) (Snapshot, error) {
	controlPlanes, _, err := b.reachControlPlanes(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	source, err := snapshotSource(controlPlanes)
	if err != nil {
		return Snapshot{}, err
	}
	if !source.Serving {
		b.say("Warning: no control plane serves, so this is the data of %s alone, which may lack the last writes.", source.Name)
	}
	b.say("Taking a snapshot on %s", source.Name)
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	stream, err := b.members.Snapshot(ctx, source.Address)
	if err != nil {
		return Snapshot{}, failureOf(source, err)
	}
	defer stream.Close()
	check := newSnapshotCheck(nil)
	if _, err = io.Copy(io.MultiWriter(check, file), stream); err == nil {
		err = check.verdict()
	}
	if err != nil {
		cause := problem.Of(err).Cause // Its remedy is for a file.
		return Snapshot{}, problem.Errorf("the snapshot from %s was not saved (%s)", source.Name, cause).WithRemedy("try again")
	}
	return Snapshot{From: source.Name, Size: check.size, SHA256: check.fileDigest(), Encrypted: len(check.keyIDs) > 0 && !check.hasPlainSecret}, nil
}

// snapshotSource prefers the leader, whose data is the newest.
func snapshotSource(controlPlanes []ControlPlane) (ControlPlane, error) {
	members := etcdMembers(controlPlanes)
	for _, suits := range []func(ControlPlane) bool{
		func(c ControlPlane) bool {
			return c.Serving && slices.ContainsFunc(members, func(m memberapi.EtcdMember) bool { return m.Leader && m.Name == c.Name })
		},
		func(c ControlPlane) bool { return c.Serving },
		func(c ControlPlane) bool { return c.Phase == memberapi.Member || c.Phase == memberapi.Stopped },
	} {
		if i := slices.IndexFunc(controlPlanes, suits); i >= 0 {
			return controlPlanes[i], nil
		}
	}
	return ControlPlane{}, problem.New("no control plane has etcd data that counts ("+summaries(controlPlanes)+")", "see 'imgbuild cluster status'")
}

const (
	// maxSnapshotSize is the most that etcd is made for.
	maxSnapshotSize = 8 << 30
	// magicOffset is where a database of etcd's has boltMagic.
	magicOffset = 16
	pemLine     = 64
)

var (
	boltMagic = []byte{0xed, 0xda, 0x0c, 0xed}
	// plainConfigMap starts a ConfigMap that the API server has stored without encryption.
	plainConfigMap = []byte("\x02v1\x12\x09ConfigMap")
	plainSecret    = []byte("\x02v1\x12\x06Secret")

	errNoSnapshot = problem.New("it is not an etcd snapshot", "name a file from 'imgbuild cluster snapshot', not compressed or encrypted")
	errTooLarge   = problem.New("it is larger than 8 GiB, the most that etcd holds", "name a file from 'imgbuild cluster snapshot'")
	errDamaged    = problem.New("it does not end in the SHA-256 of its content, so it is cut short or damaged", "use another copy, or an earlier snapshot")
	errForeign    = problem.New("it is a snapshot of another cluster, as it lacks this cluster's CA certificate", "check the file's name and --cluster")
)

// snapshotCheck checks a snapshot as it streams past.
type snapshotCheck struct {
	size int64
	head []byte
	// content has hashed all but the tail, which may be the digest.
	content hash.Hash
	tail    []byte
	// marks are pieces of the cluster's CA certificates. Every namespace has a ConfigMap with those.
	marks, formerMarks              [][]byte
	ours, hasFormerCA, hasConfigMap bool
	// keyIDs are those of the keys that its Secrets are encrypted with.
	keyIDs         map[string]bool
	hasPlainSecret bool
}

func newSnapshotCheck(cas []*x509.Certificate, former ...*x509.Certificate) *snapshotCheck {
	return &snapshotCheck{content: sha256.New(), marks: marksOf(cas), formerMarks: marksOf(former), ours: len(cas) == 0, keyIDs: map[string]bool{}}
}

func (s *snapshotCheck) predatesRotation() bool { return s.hasFormerCA && !s.ours }

func marksOf(cas []*x509.Certificate) (marks [][]byte) {
	for _, ca := range cas {
		// The last whole line of the PEM form is part of the signature, and so unique.
		text := base64.StdEncoding.EncodeToString(ca.Raw)
		end := len(text) / pemLine * pemLine
		marks = append(marks, []byte(text[end-pemLine:end]))
	}
	return marks
}

// Write fails as soon as the data cannot be a snapshot.
func (s *snapshotCheck) Write(data []byte) (int, error) {
	s.size += int64(len(data))
	if s.size > maxSnapshotSize {
		return 0, errTooLarge
	}
	headSize := magicOffset + len(boltMagic)
	s.head = append(s.head, data[:min(len(data), headSize-len(s.head))]...)
	if len(s.head) == headSize && !bytes.HasSuffix(s.head, boltMagic) {
		return 0, errNoSnapshot
	}

	// The tail is long enough for the digest, and for a mark that two writes share.
	window := append(s.tail, data...)
	if !s.ours {
		isThere := func(mark []byte) bool { return bytes.Contains(window, mark) }
		s.ours = slices.ContainsFunc(s.marks, isThere)
		s.hasFormerCA = s.hasFormerCA || slices.ContainsFunc(s.formerMarks, isThere)
		s.hasConfigMap = s.hasConfigMap || bytes.Contains(window, plainConfigMap)
	}
	for _, id := range clusterkeys.KeyIDsIn(window) {
		s.keyIDs[id] = true
	}
	s.hasPlainSecret = s.hasPlainSecret || bytes.Contains(window, plainSecret)
	settled := max(0, len(window)-pemLine)
	s.content.Write(window[:settled])
	s.tail = append(window[:0], window[settled:]...)
	return len(data), nil
}

// verdict is called once, after the last write.
func (s *snapshotCheck) verdict() error {
	if len(s.head) < magicOffset+len(boltMagic) {
		return errNoSnapshot
	}
	end := max(0, len(s.tail)-sha256.Size)
	s.content.Write(s.tail[:end])
	if !bytes.Equal(s.content.Sum(nil), s.tail[end:]) {
		return errDamaged
	}
	s.content.Write(s.tail[end:])
	if !s.ours && !s.hasFormerCA && s.hasConfigMap {
		return errForeign
	}
	return nil
}

// fileDigest is the digest of the whole file, once the verdict is good.
func (s *snapshotCheck) fileDigest() string { return hex.EncodeToString(s.content.Sum(nil)) }
