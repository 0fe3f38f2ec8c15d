package release

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"

	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

const (
	// IndexFile is at the top of a repository.
	IndexFile = "releases.json"
	// MaxIndexSize holds some two thousand releases.
	MaxIndexSize = 4 << 20
	// signedPrefix keeps a statement from passing for anything else that the key signs.
	signedPrefix = "imgbuild release\n"
)

// Index lists a repository's releases, oldest first.
type Index struct {
	Version  int      `json:"version"`
	Releases []Signed `json:"releases"`
}

// Signed is a Release as it is stored. Nothing in it counts until Verify has passed.
type Signed struct {
	// Release is what Statement claims.
	Release   `json:"-"`
	Statement json.RawMessage   `json:"statement"`
	Key       ed25519.PublicKey `json:"key"`
	Signature []byte            `json:"signature"`
}

// Sign returns a release in its stored form.
func Sign(r Release, key ed25519.PrivateKey) (Signed, error) {
	r.Version = Version
	statement, err := json.Marshal(r)
	return Signed{r, statement, key.Public().(ed25519.PublicKey), ed25519.Sign(key, message(statement))}, err
}

// message leaves out white space, which an editor or a transfer in text mode may change.
func message(statement []byte) []byte {
	text := bytes.NewBufferString(signedPrefix)
	_ = json.Compact(text, statement) // It has been parsed.
	return text.Bytes()
}

// Verify fails unless one of the trusted keys has signed the statement.
func (s Signed) Verify(trusted ...ed25519.PublicKey) error {
	switch {
	case len(s.Signature) == 0 || len(s.Key) != ed25519.PublicKeySize:
		return problem.Errorf("%s is not signed", s).WithRemedy("make it with 'imgbuild release create'")
	case !slices.ContainsFunc(trusted, func(key ed25519.PublicKey) bool { return key.Equal(s.Key) }):
		return problem.Errorf("%s is signed with the key %s, which this node was not given", s, KeyID(s.Key)).
			WithRemedy("sign it with the key of its cluster")
	case !ed25519.Verify(s.Key, message(s.Statement), s.Signature):
		return problem.Errorf("%s has been changed since it was signed", s).WithRemedy("copy the repository again")
	}
	return nil
}

// Encode returns the index file.
func (x Index) Encode() ([]byte, error) {
	x.Version = Version
	text, err := json.MarshalIndent(x, "", "  ")
	if len(text) >= MaxIndexSize {
		return nil, problem.Errorf("%s would pass its limit of %s", IndexFile, humanize.IBytes(MaxIndexSize)).WithRemedy("take old releases out of it")
	}
	return append(text, '\n'), err
}

// ReadIndex reads an index file, and verifies no signature.
func ReadIndex(file io.Reader) (Index, error) {
	data, err := io.ReadAll(io.LimitReader(file, MaxIndexSize+1))
	if err != nil {
		return Index{}, err
	}
	if len(data) > MaxIndexSize {
		return Index{}, Damage{fmt.Errorf("it is past the limit of %s", humanize.IBytes(MaxIndexSize))}
	}
	var x Index
	if data, err = textfile.Decode(data); err == nil {
		err = json.Unmarshal(data, &x)
	}
	if x.Version > Version {
		return Index{}, problem.Errorf("%s has format version %d and this imgbuild reads version %d", IndexFile, x.Version, Version).
			WithRemedy("use the one that wrote it")
	}
	if err == nil && x.Version != Version {
		err = errors.New("it has no format version")
	}
	for i := 0; err == nil && i < len(x.Releases); i++ {
		err = x.Releases[i].parse()
	}
	if err != nil {
		return Index{}, Damage{err}
	}
	return x, nil
}

// Damage says that a file is no index.
type Damage struct{ cause error }

func (d Damage) Error() string {
	return fmt.Sprintf("%s is damaged or cut short (%v): copy the repository again", IndexFile, d.cause)
}

func (s *Signed) parse() error {
	if err := json.Unmarshal(s.Statement, &s.Release); err != nil {
		return err
	}
	badDelta := func(d Delta) bool { return !IsDigest(d.From) || !IsDigest(d.SHA256) || d.Download <= 0 }
	badImage := s.BootImage != BootImage{} && !IsDigest(s.BootImage.SHA256)
	if s.Version != Version || s.Sequence < 1 || !IsDigest(s.Commit) || badImage || slices.ContainsFunc(s.Deltas, badDelta) {
		return errors.New("a release in it is malformed")
	}
	return nil
}

// Newest returns the number of the last release, or 0.
func (x Index) Newest() (sequence int) {
	for _, s := range x.Releases {
		sequence = max(sequence, s.Sequence)
	}
	return sequence
}

// For returns what a node of that role, architecture and blueprint runs as of a release: a later one may have been
// for other nodes alone.
func (x Index) For(node OS, asOf int) (Signed, bool) {
	return x.last(func(s Signed) bool { return s.Sequence <= asOf && s.IsFor(node) })
}

// WithCommit returns the last release of a commit.
func (x Index) WithCommit(commit string) (Signed, bool) {
	return x.last(func(s Signed) bool { return s.Commit == commit })
}

func (x Index) last(fits func(Signed) bool) (best Signed, found bool) {
	for _, s := range x.Releases {
		if fits(s) && s.Sequence > best.Sequence {
			best, found = s, true
		}
	}
	return best, found
}
