package blueprint

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/input/field"
	"imgbuild/pkg/internal/input/tomlfile"
)

func (r *reader) checkAccounts(c *Customizations) {
	names, ids := tomlfile.Seen{}, tomlfile.Seen{}
	for i := range c.Groups {
		group := &c.Groups[i]
		if r.Required(group, "name", &group.Name, field.AccountName) {
			r.Unique(names, "the group "+group.Name, &group.Name)
		}
		if r.checkID(group.GID) {
			r.Unique(ids, fmt.Sprint("the gid ", *group.GID), group.GID)
		}
	}
	for i := range c.Users {
		user := &c.Users[i]
		if r.Required(user, "name", &user.Name, field.AccountName) {
			r.Unique(names, "the user "+user.Name, &user.Name)
		}
		if r.checkID(user.UID) {
			r.Unique(ids, fmt.Sprint("the uid ", *user.UID), user.UID)
			if (*user.UID == 0) != (user.Name == "root") {
				r.Fail(user.UID, "root, and only root, has the uid 0", "remove the key, or choose a uid from 1000 up")
			}
		}
		r.checkUser(user)
	}
	for i := range c.SSHKeys {
		key := &c.SSHKeys[i]
		r.Required(key, "user", &key.User, field.AccountName)
		r.Required(key, "key", &key.Key, sshKeys)
	}
}

func (r *reader) checkUser(user *User) {
	r.checkID(user.GID)
	r.Each(user.Groups, field.AccountName)
	r.Optional(&user.Key, sshKeys)
	r.Optional(&user.Password, password)
	r.Optional(&user.Shell, accountPath)
	if r.Optional(&user.Home, accountPath) && user.Key != "" && !field.Within(field.RealPath(user.Home), "/var") {
		r.Fail(&user.Home, "the user's SSH key cannot be kept in "+user.Home, "choose a home under /home, /srv or /var")
	}
	if strings.Contains(user.Description, ":") || strings.ContainsFunc(user.Description, unicode.IsControl) {
		r.Fail(&user.Description, "/etc/passwd cannot hold a ':' or a line break", "remove it")
	}
}

// validID leaves out the 16-bit and 32-bit forms of -1, which mean "no ID" to the kernel.
func validID(id int) bool { return id >= 0 && id != 1<<16-1 && int64(id) < 1<<32-1 }

// checkID says whether there is an ID and it is valid.
func (r *reader) checkID(id *int) bool {
	if id == nil || r.Places[id].Broken {
		return false
	}
	if !validID(*id) {
		r.Fail(id, fmt.Sprintf("%d is not a valid ID", *id), "choose one from 1000 to 60000")
	}
	return validID(*id)
}

func accountPath(text string) (string, error) {
	if !path.IsAbs(text) || strings.ContainsAny(text, ": ") || strings.ContainsFunc(text, unicode.IsControl) {
		return "", problem.New(fmt.Sprintf("%.100q is not a path that an account can have", text), "start it with '/', and leave out spaces and ':'")
	}
	return path.Clean(text), nil
}

func sshKeys(text string) (string, error) {
	keys, err := field.SSHKeys(text)
	return strings.Join(keys, "\n"), err
}

var (
	// hashStart matches a crypt hash's method, and the marks of a locked password.
	hashStart = regexp.MustCompile(`^(!*\$(1|5|6|7|2[abxy]|y|gy)\$|[!*]+$)`)
	wholeHash = regexp.MustCompile(`^(!*\$\w+\$[!-9;-~]+\$[./0-9A-Za-z]{22,}|[!*]+)$`)
)

// PasswordIsHashed says whether Password can go into /etc/shadow as it is.
func (u User) PasswordIsHashed() bool { return hashStart.MatchString(u.Password) }

// maxPlainPassword is all that bcrypt reads.
const maxPlainPassword = 72

func password(text string) (string, error) {
	const remedy = "give the whole output of 'mkpasswd' or 'openssl passwd -6'"
	switch hashed := hashStart.MatchString(text); {
	case hashed && !wholeHash.MatchString(text):
		return "", problem.New("this starts like a password hash, but is not a whole one", remedy)
	case !hashed && len(text) > maxPlainPassword:
		return "", problem.New(fmt.Sprintf("a plain password can have at most %d bytes", maxPlainPassword), remedy)
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", problem.New("the password holds a line break or another control character", "write it on one line")
	}
	return text, nil
}
