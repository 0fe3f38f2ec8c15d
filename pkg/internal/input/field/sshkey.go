package field

import (
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"

	"imgbuild/internal/text/problem"
)

// SSHKeys returns the keys in text, which has the form of an authorized_keys file. Its
// errors never repeat the text, which may be a private key.
func SSHKeys(text string) ([]string, error) {
	const remedy = "give the text of a .pub file, one key on each line, as in 'ssh-ed25519 AAAA... comment'"
	switch {
	case strings.Contains(text, "PRIVATE KEY-----"), strings.Contains(text, "PuTTY-User-Key-File"):
		return nil, problem.New("this is a private key, which must not enter an image",
			"give the public key: the .pub file, or the output of 'ssh-keygen -y -f FILE'")
	case strings.Contains(text, "BEGIN SSH2 PUBLIC KEY"):
		return nil, problem.New("this public key is in the SSH2 format, which sshd does not read",
			"convert it with 'ssh-keygen -i -f FILE'")
	}
	var keys []string
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err != nil {
			subject := "this"
			if len(lines) > 1 {
				subject = fmt.Sprintf("its line %d", i+1)
			}
			return nil, problem.New(subject+" is not an SSH public key", remedy)
		}
		keys = append(keys, line)
	}
	if len(keys) == 0 {
		return nil, problem.New("there is no SSH public key in it", remedy)
	}
	return keys, nil
}
