package publish

import (
	"crypto/ed25519"
	"errors"
	"os"

	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/release"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/textfile"
)

// PublicSuffix turns the name of a key's file into that of its public half.
const PublicSuffix = ".pub"

// NewKey writes a signing key, and its public half beside it.
func NewKey(path string) (ed25519.PublicKey, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err == nil {
		err = atomicfile.Write(path, enrol.EncodeKey(private), 0o600)
	}
	if err != nil {
		return nil, err
	}
	if err := atomicfile.Write(path+PublicSuffix, release.EncodeKeys(public), 0o644); err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return public, nil
}

// ReadKey reads a signing key.
func ReadKey(path string) (ed25519.PrivateKey, error) {
	if len(path) > 10 && path[:10] == "-----BEGIN" {
		return nil, problem.Problem{Field: "--key", Cause: "this is a key, not the name of a file", Remedy: "name its file"}
	}
	text, err := textfile.Read(path, 64<<10)
	if err != nil {
		return nil, err
	}
	key, err := enrol.ParseKey(text)
	if err != nil {
		return nil, problem.Problem{File: path, Cause: err.Error(), Remedy: "name the key that 'imgbuild release keygen' wrote, and not its public half"}
	}
	return key, nil
}

// commitMeta is a commit's detached metadata with one signature, as 'ostree sign' writes it where it
// was built with Ed25519, which Debian's is not. It is a GVariant of the type a{sv}, in which each
// container ends with the offsets of its members' ends.
func commitMeta(signature []byte) []byte {
	const key = "ostree.sign.ed25519\x00"
	meta := append([]byte(key+"\x00\x00\x00\x00"), signature...) // A variant starts at a multiple of 8.
	meta = append(append(meta, byte(len(signature))), "\x00aay"...)
	meta = append(meta, byte(len(key)))
	return append(meta, byte(len(meta)))
}
