package vm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"imgbuild/internal/text/problem"
)

// Owner is a lab or a pool. All that a provider keeps for it has its Prefix or its tag.
type Owner struct {
	// Kind is "lab" or "pool".
	Kind, Name string
	// ID tells it from others of that name.
	ID string
}

// NewOwner derives the ID from where the name is unique, so that it needs no stored state.
func NewOwner(kind, name, scope string) Owner {
	sum := sha256.Sum256([]byte(kind + "\x00" + name + "\x00" + scope))
	return Owner{kind, name, fmt.Sprintf("%x", sum[:4])}
}

// String is the name of what the owner has only one of, such as its network.
func (o Owner) String() string { return "imgbuild-" + o.Name + "-" + o.ID }

// Prefix starts the names of its machines and disks.
func (o Owner) Prefix() string { return o.String() + "_" }

var ownerName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?$`)

// OwnerName checks the name of a lab or a pool.
func OwnerName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !ownerName.MatchString(name) {
		return "", problem.New(fmt.Sprintf("%.100q is not a valid name", text), "use at most 30 letters, digits and '-', with a letter or digit at each end")
	}
	return name, nil
}

const (
	tagPrefix  = "imgbuild:v1:"
	ownerField = "owner"
)

// Tag returns the text by which a provider knows the machine again. It is one word, with
// nothing in it that XML or a command line would take for its own.
func (o Owner) Tag(m Machine) string {
	values := url.Values{ownerField: {o.tagName()}, "name": {m.Name}, "revision": {m.Revision}}
	values.Set("created", strconv.FormatInt(m.Created.Unix(), 10))
	if m.UUID != "" {
		values.Set("uuid", m.UUID)
	}
	if m.New {
		values.Set("new", "1")
	}
	if !m.Started.IsZero() {
		values.Set("started", strconv.FormatInt(m.Started.Unix(), 10))
	}
	return tagPrefix + strings.ReplaceAll(values.Encode(), "&", ";")
}

func (o Owner) tagName() string { return o.Kind + "." + o.Name + "." + o.ID }

// Retag returns a VM's description with the machine's tag in place of the old one, and all other text as it is.
func (o Owner) Retag(description string, m Machine) string {
	for word := range strings.FieldsSeq(description) {
		if _, owned := o.Owns(word); owned {
			return strings.Replace(description, word, o.Tag(m), 1)
		}
	}
	return strings.TrimSpace(description + "\n" + o.Tag(m))
}

// Owns reads a text that may hold one of the owner's tags.
func (o Owner) Owns(text string) (Machine, bool) {
	for word := range strings.FieldsSeq(text) {
		query, isTag := strings.CutPrefix(word, tagPrefix)
		values, err := url.ParseQuery(strings.ReplaceAll(query, ";", "&"))
		if isTag && err == nil && values.Get(ownerField) == o.tagName() {
			created, _ := strconv.ParseInt(values.Get("created"), 10, 64) // Without one, it counts as old.
			m := Machine{Name: values.Get("name"), Revision: values.Get("revision"), Created: time.Unix(created, 0)}
			m.UUID, m.New = values.Get("uuid"), values.Has("new")
			if started, err := strconv.ParseInt(values.Get("started"), 10, 64); err == nil {
				m.Started = time.Unix(started, 0)
			}
			return m, true
		}
	}
	return Machine{}, false
}

// Claim keeps other commands on this host from changing the owner's machines. It is a socket
// without a file, so it ends with its process and leaves nothing behind.
func (o Owner) Claim() (release func(), err error) {
	listener, err := net.Listen("unix", "@"+o.String())
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, problem.Errorf("another imgbuild is changing the %s %s", o.Kind, o.Name).WithRemedy("wait for it, or stop it")
	} else if err != nil {
		return nil, err
	}
	return func() { _ = listener.Close() }, nil
}
