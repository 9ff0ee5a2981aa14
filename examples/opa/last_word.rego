package gateway

changes := [change | some change in data.changes[input.world]; change.user == input.user]

default allow := false

allow if changes[count(changes) - 1].access == "granted"
