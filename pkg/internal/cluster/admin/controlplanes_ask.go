package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/memberapi"
)

// askAgain returns the present status of each, asked side by side.
func (f *Fleet) askAgain(ctx context.Context, controlPlanes []ControlPlane) []ControlPlane {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	answers := make([]ControlPlane, len(controlPlanes))
	var group sync.WaitGroup
	for i, asked := range controlPlanes {
		group.Go(func() { answers[i] = f.ask(ctx, asked.Name, asked.Address) })
	}
	group.Wait()
	return answers
}

// ask takes whoever answers, if name is empty.
func (f *Fleet) ask(ctx context.Context, name, address string) ControlPlane {
	result := target(name, address)
	if address == "" {
		result.Unreachable = "its address is not known"
		return result
	}
	switch status, err := f.members.Status(ctx, address); {
	case err != nil:
		result.Unreachable = plain(err.Error())
		_, result.Refused = errors.AsType[memberapi.Refusal](err)
	case name != "" && status.Name != name:
		result.Unreachable = plain(fmt.Sprintf("%s answers at its address %s", status.Name, address))
	default:
		result.Status = plainStatus(status)
	}
	return result
}

func plainStatus(s memberapi.Status) memberapi.Status {
	s.Name, s.Phase, s.Message = plain(s.Name), memberapi.Phase(plain(string(s.Phase))), plain(s.Message)
	s.Listed, s.SpecDigest, s.SpecProblem = plainAll(s.Listed), plain(s.SpecDigest), plain(s.SpecProblem)
	s.Problems, s.Foundings = plainAll(s.Problems), plainAll(s.Foundings)
	if s.Keys != nil {
		s.Keys.Authorities = plain(s.Keys.Authorities)
		s.Keys.Encryption.IDs, s.Keys.Encryption.Current = plainAll(s.Keys.Encryption.IDs), plain(s.Keys.Encryption.Current)
	}
	for i, member := range s.Etcd {
		s.Etcd[i].Name, s.Etcd[i].PeerURL = plain(member.Name), plain(member.PeerURL)
	}
	for i, certificate := range s.Certificates {
		s.Certificates[i].Name = plain(certificate.Name)
	}
	return s
}

// etcdMembers prefers the word of a control plane that serves, since it has a quorum.
func etcdMembers(controlPlanes []ControlPlane) []memberapi.EtcdMember {
	var members []memberapi.EtcdMember
	for _, c := range controlPlanes {
		if c.Serving && len(c.Etcd) > 0 {
			return c.Etcd
		}
		if members == nil && c.Phase == memberapi.Member {
			members = c.Etcd
		}
	}
	return members
}

// specInForce returns the Spec of the first control plane that gives one.
func (f *Fleet) specInForce(ctx context.Context, controlPlanes []ControlPlane) (spec clusterspec.Spec, err error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	err = errors.New("none answers")
	for _, c := range controlPlanes {
		if c.answers() {
			if spec, err = f.members.Spec(ctx, c.Address); err == nil {
				return spec, nil
			}
			err = failureOf(c, err)
		}
	}
	return spec, err
}

// failureOf says whose failure it is.
func failureOf(c ControlPlane, err error) error {
	if err == nil {
		return nil
	}
	return errors.New(c.Name + ": " + plain(err.Error()))
}

func summaries(controlPlanes []ControlPlane) string {
	var parts []string
	for _, c := range controlPlanes {
		parts = append(parts, c.Name+": "+c.Summary())
	}
	return strings.Join(parts, "; ")
}

func namesOf(controlPlanes []ControlPlane) []string {
	names := []string{}
	for _, c := range controlPlanes {
		names = append(names, c.Name)
	}
	return names
}

func filterControlPlanes(controlPlanes []ControlPlane, keep func(ControlPlane) bool) []ControlPlane {
	return slices.DeleteFunc(slices.Clone(controlPlanes), func(c ControlPlane) bool { return !keep(c) })
}
