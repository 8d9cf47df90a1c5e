export GIT_{AUTHOR,COMMITTER}_{NAME=corpus,EMAIL=corpus@localhost,DATE='2020-01-01T00:00Z'} PATH=/usr/bin:/bin
git init -q -b main repository && cd repository
cp -r /usr/include/c++/*/bits . && git add . && git commit -qm start
for word in template typename return const; do
    sed -i "s/$word/${word^^}/" bits/stl_*.h && git commit -qam "$word"
done
git log --stat -p | cksum && git grep -c iterator | cksum && git gc -q && git fsck
[ "$1" = judge ] || exit 0
git checkout -qb side HEAD~2 && git mv bits/regex.h moved.h && echo more >> bits/stl_map.h && git commit -qam side
git merge -q --no-edit main && git log --graph --format='%H %s' && git diff --histogram -M --word-diff HEAD~2 | cksum
git blame bits/stl_vector.h | cksum && git archive HEAD | cksum && git clone -q --no-local . ../clone
git -C ../clone rebase -q origin/main && git -C ../clone rev-parse HEAD
git cat-file -p nothing || echo "status $?"
