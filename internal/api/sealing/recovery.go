package sealing

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// A recovery key is a secret that HPKE (RFC 9180) exports, and its recovery code is HPKE's encapsulated key.
// So the code is the key in encrypted form, and is still short enough to read from a screen.
const (
	recoveryInfo = "imgbuild recovery key"
	secretSize   = 32
	// checkSize bytes of a digest end a code. They catch a typing mistake, and a code of another cluster.
	checkSize = 3
	groupSize = 8
)

// modhex has the letters that are in the same place on most keyboards. systemd's recovery keys use it too.
const modhex, hexDigits = "cbdefghijklnrtuv", "0123456789abcdef"

var (
	codePattern = regexp.MustCompile(`^[A-Z2-7]{56}$`)
	codeStart   = regexp.MustCompile(`^(\w{7,9}[\s-]){4}|^(\w{4}[\s-]){9}`)
	keyPattern  = regexp.MustCompile(`^[` + modhex + `]{64}$`)
	separators  = regexp.MustCompile(`[\s-]`)
)

// NewRecoveryKey returns a new key, and the code from which only the sealing key can get it again.
func (t Trust) NewRecoveryKey() (key, code string, err error) {
	public, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(t.Recovery)
	if err != nil {
		return "", "", err
	}
	encapsulated, sender, err := hpke.NewSender(public, hpke.HKDFSHA256(), hpke.ExportOnly(), []byte(recoveryInfo))
	if err != nil {
		return "", "", err
	}
	secret, err := sender.Export("", secretSize)
	return formatKey(secret), grouped(base32.StdEncoding.EncodeToString(withCheck(encapsulated, t.Recovery))), err
}

// RecoveryKeyOf decrypts a recovery code.
func RecoveryKeyOf(code string, private *ecdh.PrivateKey) (string, error) {
	code, _ = ParseRecoveryCode(code)
	data, _ := base32.StdEncoding.DecodeString(separators.ReplaceAllString(code, "")) // The check below catches all faults.
	encapsulated := data[:max(0, len(data)-checkSize)]
	if !bytes.Equal(withCheck(encapsulated, private.PublicKey().Bytes()), data) {
		return "", problem.New("this recovery code is mistyped, or belongs to another sealing key", "compare it with the machine's screen")
	}
	key, err := hpke.NewDHKEMPrivateKey(private)
	if err != nil {
		return "", err
	}
	recipient, err := hpke.NewRecipient(encapsulated, key, hpke.HKDFSHA256(), hpke.ExportOnly(), []byte(recoveryInfo))
	if err != nil {
		return "", err
	}
	secret, err := recipient.Export("", secretSize)
	return formatKey(secret), err
}

// ParseRecoveryCode returns a code in its usual form, however it was typed. A code has no digits 0, 1 and 8.
func ParseRecoveryCode(text string) (code string, ok bool) {
	text = strings.NewReplacer("0", "O", "1", "I", "8", "B").Replace(strings.ToUpper(separators.ReplaceAllString(text, "")))
	if !codePattern.MatchString(text) {
		return "", false
	}
	return grouped(text), true
}

// LooksLikeCode reports whether text was probably meant as a recovery code, and not as a node's name.
func LooksLikeCode(text string) bool { return codeStart.MatchString(text) }

// ParseRecoveryKey returns a key as the disk has it, however it was typed.
func ParseRecoveryKey(text string) (key string, ok bool) {
	text = strings.ToLower(separators.ReplaceAllString(text, ""))
	if !keyPattern.MatchString(text) {
		return "", false
	}
	return grouped(text), true
}

func withCheck(encapsulated, public []byte) []byte {
	sum := sha256.Sum256(slices.Concat(encapsulated, public))
	return slices.Concat(encapsulated, sum[:checkSize])
}

func formatKey(secret []byte) string {
	return grouped(strings.Map(func(digit rune) rune { return rune(modhex[strings.IndexRune(hexDigits, digit)]) }, hex.EncodeToString(secret)))
}

func grouped(text string) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(text), groupSize)), []byte("-")))
}
