package luks

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"

	"imgbuild/internal/api/sealing"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
)

const recoveryToken = "imgbuild-recovery"

// metadata is the part of a LUKS2 header that decides what the key is used for.
type metadata struct {
	Keyslots map[string]keyslot `json:"keyslots"`
	Tokens   map[string]token   `json:"tokens"`
	Segments map[string]segment `json:"segments"`
	Digests  map[string]struct {
		Segments []string `json:"segments"`
	} `json:"digests"`
	Config struct {
		Requirements json.RawMessage `json:"requirements"`
	} `json:"config"`
}

type keyslot struct {
	Type string `json:"type"`
	Area struct {
		Encryption string `json:"encryption"`
	} `json:"area"`
}

type token struct {
	Type     string   `json:"type"`
	Keyslots []string `json:"keyslots"`
	Code     string   `json:"code,omitempty"`
}

type segment struct {
	Type       string `json:"type"`
	Offset     string `json:"offset"`
	Size       string `json:"size"`
	IVTweak    string `json:"iv_tweak"`
	Encryption string `json:"encryption"`
	SectorSize int    `json:"sector_size"`
}

// Read returns the locked volume on a device.
//
// LUKS2 does not authenticate its header, and one that names a null cipher would turn the right key on a thief's
// data. So the header is checked, and only the checked copy in memory is used.
func Read(ctx context.Context, device string) (*Volume, error) {
	if err := copyHeader(device); err != nil {
		return nil, err
	}
	const remedy = "it is left as it is; if its data is lost, install the machine again"
	text, err := command.Output(exec.CommandContext(ctx, "cryptsetup", "luksDump", "--dump-json-metadata", headerCopy))
	if err != nil {
		return nil, problem.Errorf("%s has no LUKS2 header that can be read", device).WithRemedy(remedy)
	}
	var header metadata
	if json.Unmarshal([]byte(text), &header) != nil || !header.isAsCreated() {
		return nil, problem.Errorf("the LUKS2 header of %s has been tampered with", device).WithRemedy(remedy)
	}
	v := &Volume{device: device}
	for _, token := range header.Tokens {
		if code, ok := sealing.ParseRecoveryCode(token.Code); ok && token.Type == recoveryToken {
			v.RecoveryCode = code
		}
	}
	return v, nil
}

func copyHeader(device string) error {
	in, err := os.Open(device)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(headerCopy, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(out, in, HeaderSize)
	return errors.Join(err, out.Close())
}

// isAsCreated allows further key slots and tokens, which an owner may add.
func (m metadata) isAsCreated() bool {
	for _, slot := range m.Keyslots {
		if slot.Type != "luks2" || !isOurCipher(slot.Area.Encryption) {
			return false
		}
	}
	cipher := m.Segments["0"].Encryption
	wanted := segment{Type: "crypt", Offset: strconv.Itoa(HeaderSize), Size: "dynamic", IVTweak: "0", Encryption: cipher, SectorSize: sectorSize}
	return isOurCipher(cipher) && len(m.Segments) == 1 && m.Segments["0"] == wanted && len(m.Digests) == 1 && m.Config.Requirements == nil
}

func isOurCipher(name string) bool { return name == aesXTS || name == adiantum }
